#include <treadle/kernels/cuda/dense.cuh>
#include <treadle/kernels/cuda/indexed.cuh>
#include <treadle/kernels/cuda/probes.cuh>
#include <treadle/kernels/cuda/tables.cuh>
#include <treadle/kernels/cuda_backend/context.cuh>

namespace treadle::cuda {

void run(const kernels::TakeArgs& args) { take(args, bad_index_report(), overlapping_queue()); }
void run(const kernels::PutArgs& args) { put(args, bad_index_report(), overlapping_queue()); }
void run(const kernels::RandomArgs& args) { draw(args, overlapping_queue()); }
void run(const kernels::UpdateArgs& args) { update(args, overlapping_queue()); }
void run(const kernels::PackArgs& args) { pack_rows(args, overlapping_queue()); }
void run(const kernels::GatherArgs& args) { gather_rows(args, bad_index_report(), overlapping_queue()); }
void run(const kernels::RotaryArgs& args) { fill_rotary_table(args, overlapping_queue()); }
void run(const kernels::ReadProbeArgs& args) { probe_reads(args, current_queue()); }
void run(const kernels::ArithmeticProbeArgs& args) { probe_arithmetic(args, current_queue()); }

#define TREADLE_ROW(Program) \
  void run(const kernels::Program& args) { run_program(args, bad_index_report(), overlapping_queue()); }
TREADLE_FOR_EACH_PROGRAM(TREADLE_ROW)
#undef TREADLE_ROW

}  // namespace treadle::cuda
