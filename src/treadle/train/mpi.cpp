// In Open MPI's binary interface, a handle is the address of an exported object.
#include <treadle/train/mpi.hpp>

#include <cstdint>
#include <cstdlib>

#include <treadle/core/platform.hpp>
#include <treadle/train/optional_library.hpp>

namespace treadle::training {
namespace {

constexpr OptionalLibrary kMpi = {"libmpi.so.40", "Open MPI"};
constexpr int kThreadSerialized = 2;
constexpr uintptr_t kInPlace = 1;

void* handle(const char* name) { return kMpi.find<void*>(name); }

template <class... Arguments>
void call(const char* function, Arguments... arguments) {
  const int status = kMpi.call(function, arguments...);
  TREADLE_CHECK(status == 0, "{} failed with error {}", function, status);
}

int number_in_environment(const char* name) {
  return static_cast<int>(std::strtol(platform::environment(name).value_or("0").c_str(), nullptr, 10));
}

}  // namespace

Mpi* Mpi::of_this_process() {
  if (number_in_environment("OMPI_COMM_WORLD_SIZE") == 0) {
    TREADLE_CHECK(number_in_environment("PMI_SIZE") <= 1 && number_in_environment("PMI_RANK") == 0,
                  "only Open MPI's mpirun can start several ranks, but PMI_SIZE shows that another one did");
    return nullptr;
  }
  static Mpi mpi;
  return &mpi;
}

int Mpi::local_rank() { return number_in_environment("OMPI_COMM_WORLD_LOCAL_RANK"); }
int Mpi::local_size() { return std::max(number_in_environment("OMPI_COMM_WORLD_LOCAL_SIZE"), 1); }

Mpi::Mpi() : world_(handle("ompi_mpi_comm_world")), finalize_(kMpi.find<int (*)()>("MPI_Finalize")) {
  int has_started = 0;  // as it has where mpi4py is in use
  int threading = 0;
  call("MPI_Initialized", &has_started);
  if (has_started == 0) {
    call<int*, char***>("MPI_Init_thread", nullptr, nullptr, kThreadSerialized, &threading);
    must_finalize_ = true;
  }
  call("MPI_Query_thread", &threading);
  TREADLE_CHECK(threading >= kThreadSerialized,
                "training needs MPI_THREAD_SERIALIZED, which MPI did not grant");
  call("MPI_Comm_rank", world_, &rank_);
  call("MPI_Comm_size", world_, &size_);
}

Mpi::~Mpi() {
  if (must_finalize_) finalize_();
}

void Mpi::sum(std::span<float> values) const { sum(values.data(), values.size(), "ompi_mpi_float"); }
void Mpi::sum(std::span<double> values) const { sum(values.data(), values.size(), "ompi_mpi_double"); }

void Mpi::sum(void* values, size_t count, const char* type) const {
  call("MPI_Allreduce", kInPlace, values, static_cast<int>(count), handle(type), handle("ompi_mpi_op_sum"),
       world_);
}

void Mpi::copy_from_first_rank(std::span<std::byte> bytes) const {
  call("MPI_Bcast", bytes.data(), static_cast<int>(bytes.size()), handle("ompi_mpi_byte"), 0, world_);
}

}  // namespace treadle::training
