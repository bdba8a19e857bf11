# Tests spend their time in the library, so they are compiled for a quick build.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-O1>)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS cpp/*.cpp)
add_executable(treadle_tests ${test_sources})
treadle_group_by_folder(treadle_tests)
target_include_directories(treadle_tests PRIVATE cpp)
target_link_libraries(treadle_tests PRIVATE treadle treadle_GTest)
add_test(NAME treadle_tests COMMAND treadle_tests)

foreach(tool describe_config quantize_file record_logits record_training)
  add_executable(${tool} tools/${tool}.cpp)
  target_link_libraries(${tool} PRIVATE treadle)
endforeach()

# The tests that call CUDA kernels directly are built for a GPU, and for the emulator by the host compiler.
file(GLOB kernel_tests CONFIGURE_DEPENDS kernels/*.cu)
if(TREADLE_HAS_CUDA)
  add_executable(treadle_kernel_tests cpp/main.cpp ${kernel_tests})
  target_include_directories(treadle_kernel_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(treadle_kernel_tests PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
  target_link_libraries(treadle_kernel_tests PRIVATE treadle_GTest)
endif()
if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND NOT TREADLE_SANITIZE)
  add_subdirectory(emulator)
endif()
