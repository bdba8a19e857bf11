#include <treadle/kernels/cuda/linear/plan.hpp>

#include <gtest/gtest.h>

namespace treadle::cuda {
namespace {

using Kernel = LinearPlan::Kernel;

constexpr GpuLimits kTuring = {40, 64 * 1024, false, 75};
constexpr GpuLimits kAda = {128, 99 * 1024, false, 89};
constexpr GpuLimits kHopper = {132, 227 * 1024, true, 90};

kernels::LinearArgs layer(int64_t rows, int64_t inputs, int64_t outputs,
                          WeightFormat format = WeightFormat::bf16) {
  alignas(16) static float parameter = 0;
  return {.rows = rows,
          .norm = {&parameter, &parameter},
          .weight = {{nullptr, stored_dtype(format)},
                     outputs,
                     inputs,
                     false,
                     format,
                     format == WeightFormat::fp8 ? &parameter : nullptr}};
}

TEST(LinearPlan, ChoosesByShapeFormatAndGpu) {
  using enum WeightFormat;
  EXPECT_EQ(plan_linear(layer(8, 2048, 3072), kHopper).kernel, Kernel::skinny);
  EXPECT_EQ(plan_linear(layer(33, 2048, 3072), kHopper).kernel, Kernel::gemm);
  EXPECT_EQ(plan_linear(layer(9, 2048, 3072, f32), kHopper).kernel, Kernel::gemm);
  EXPECT_EQ(plan_linear(layer(1, 2047, 3072), kHopper).kernel, Kernel::gemm);
  EXPECT_EQ(plan_linear(layer(8, 80'000'000, 8, f32), kHopper).kernel, Kernel::gemm);
  EXPECT_EQ(plan_linear(layer(8, 2048, 3072, q4_0), kHopper).kernel, Kernel::skinny);
  EXPECT_EQ(plan_linear(layer(33, 2048, 3072, q4_0), kHopper).kernel, Kernel::unpacking);
  EXPECT_EQ(plan_linear(layer(32, 2048, 3072, q4_0), kAda).kernel, Kernel::skinny);
  EXPECT_EQ(plan_linear(layer(33, 2048, 3072, q4_0), kAda).kernel, Kernel::slices);
  EXPECT_EQ(plan_linear(layer(200, 2048, 3072, q4_0), kAda).kernel, Kernel::gemm);
  EXPECT_EQ(plan_linear(layer(200, 4096, 128256, q4_0), kAda).kernel, Kernel::slices);
  EXPECT_EQ(plan_linear(layer(33, 2048, 3072, fp8), kHopper).kernel, Kernel::fp8_gemm);
  EXPECT_EQ(plan_linear(layer(200, 2048, 3072, fp8), kAda).kernel, Kernel::gemm);
  EXPECT_TRUE(plan_linear(layer(1, 4096, 3072), kHopper).fuses_norm());
  EXPECT_FALSE(plan_linear(layer(16, 2048, 3072), kHopper).fuses_norm());
}

TEST(LinearPlan, SkinnyLaunchesStayWithinEveryGpusLimits) {
  for (const GpuLimits& gpu : {kTuring, kAda, kHopper}) {
    for (const WeightFormat format :
         {WeightFormat::f32, WeightFormat::bf16, WeightFormat::q8_0, WeightFormat::q4_0, WeightFormat::fp8}) {
      for (int64_t rows = 1; rows <= skinny::kMaxRows; ++rows) {
        for (int64_t inputs = 32; inputs < 70000; inputs += 32 + inputs / 128 * 32) {
          const int64_t outputs = 7 + (inputs * 997 + rows) % 200000;
          const skinny::Plan plan = skinny::plan(layer(rows, inputs, outputs, format), gpu);
          ASSERT_LE(plan.teams * plan.team_warps, skinny::kWarps);
          ASSERT_GE(std::min({plan.teams, plan.round_turns, plan.stages}), 1);
          ASSERT_LE(rows * plan.round_turns * plan.teams * kChunkRows / 2, skinny::kThreads);
          ASSERT_LE(plan.fuses_norm ? plan.thread_vectors : 0, skinny::kHeldVectors);
          ASSERT_LE(plan.norm_byte + (plan.fuses_norm ? inputs * 8 : 0), plan.shared_bytes);
          ASSERT_LE(plan.shared_bytes + GpuLimits::kStaticSharedBytes, gpu.shared_bytes);
        }
      }
    }
  }
}

TEST(LinearPlan, EverySplitOfTheDepthHasWork) {
  for (const int64_t rows : {9, 64, 200, 5000}) {
    for (int64_t inputs = 32; inputs < 30000; inputs += 224) {
      const unpacking::Plan plan = unpacking::plan(layer(rows, inputs, 1000, WeightFormat::q4_0), kHopper);
      ASSERT_EQ(plan.chunks, ceil_div(inputs, kBlockChunkColumns));
      ASSERT_EQ(plan.splits, ceil_div(plan.chunks, plan.chunks_each));
    }
  }
}

}  // namespace
}  // namespace treadle::cuda
