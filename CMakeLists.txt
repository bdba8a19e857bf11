cmake_minimum_required(VERSION 3.25)
project(treadle VERSION 0.1.0 LANGUAGES C CXX)

set(TREADLE_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for where a GPU is present")
set(TREADLE_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize=")
option(TREADLE_UNITY "Compile each folder as one file" ON)
option(TREADLE_PYTHON "Build the Python package" OFF)
option(TREADLE_TESTS "Build the tests and examples" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(CMAKE_CXX_COMPILER_LAUNCHER ccache)
  if(CMAKE_CXX_COMPILER_LAUNCHER)
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
  else()
    unset(CMAKE_CXX_COMPILER_LAUNCHER CACHE)
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Page.cmake)
include(cmake/Unity.cmake)

# No contraction: where the compiler fuses a multiply and an add would depend on the loop around them,
# and results must not. Kernels ask for fused multiply-adds by name.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-Wall;-Wextra;-Wno-missing-field-initializers;-ffp-contract=off>")
if(TREADLE_SANITIZE)
  add_compile_options(-fsanitize=${TREADLE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TREADLE_SANITIZE})
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/treadle/*.cpp)
add_library(treadle STATIC ${library_sources})
add_library(treadle::treadle ALIAS treadle)
treadle_group_by_folder(treadle)
treadle_embed_page(treadle)
target_compile_features(treadle PUBLIC cxx_std_20)
target_include_directories(treadle PUBLIC src)
target_link_libraries(treadle
  PUBLIC treadle_fmt treadle_nlohmann_json Threads::Threads
  PRIVATE treadle_hwy treadle_httplib treadle_utf8proc treadle_PCRE2 ZLIB::ZLIB ${CMAKE_DL_LIBS})

# Integer tensors wrap around, as they do in PyTorch.
foreach(kernel elementwise reduce plain gemm indexed)
  set_source_files_properties(src/treadle/kernels/cpu/${kernel}.cpp PROPERTIES
    COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-fwrapv>)
endforeach()

if(TREADLE_HAS_CUDA)
  file(GLOB cuda_sources CONFIGURE_DEPENDS src/treadle/kernels/cuda_backend/*.cu)
  add_library(treadle_cuda OBJECT ${cuda_sources})
  target_include_directories(treadle_cuda PRIVATE src)
  target_link_libraries(treadle_cuda PRIVATE treadle_fmt)
  target_compile_options(treadle_cuda PRIVATE --expt-relaxed-constexpr)
  foreach(source IN LISTS cuda_sources)
    set(refused -Xptxas=--warn-on-spills)
    if(NOT source MATCHES "/(elementwise|small_kernels).cu$")  # CUDA's sine keeps an array for huge angles
      string(APPEND refused ,--warn-on-local-memory-usage)
    endif()
    set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS ${refused})
  endforeach()
  set_source_files_properties(src/treadle/kernels/cuda_backend/timeline.cu PROPERTIES
    INCLUDE_DIRECTORIES ${CUDAToolkit_BIN_DIR}/../extras/CUPTI/include)  # where some toolkits keep cupti.h
  target_sources(treadle PRIVATE $<TARGET_OBJECTS:treadle_cuda>)
  # Static, so that it starts without a driver. Only nvcc sees its headers, so CPU builds can share the objects.
  target_link_libraries(treadle INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
  set_source_files_properties(src/treadle/kernels/cuda_backend/absent.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cpp)
add_executable(treadle_cli ${cli_sources})
treadle_group_by_folder(treadle_cli)
set_target_properties(treadle_cli PROPERTIES OUTPUT_NAME treadle)
target_compile_definitions(treadle_cli PRIVATE TREADLE_VERSION="${PROJECT_VERSION}")
target_link_libraries(treadle_cli PRIVATE treadle treadle_CLI11)

if(TREADLE_PYTHON)
  add_subdirectory(bindings/python)
endif()

if(TREADLE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
