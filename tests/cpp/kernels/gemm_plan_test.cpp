#include <treadle/kernels/cuda/gemm/plan.hpp>

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace treadle::cuda {
namespace {

using enum GemmPlan::Kernel;

constexpr GpuLimits kH100 = {132, 227 * 1024, true, 90};
constexpr GpuLimits kA100 = {108, 163 * 1024, false, 80};
constexpr GpuLimits kT4 = {40, 64 * 1024, false, 75};

Gemm dense_product(int64_t rows, int64_t columns, int64_t depth, Precision precision = Precision::bf16) {
  return {precision, rows, columns, depth, {nullptr, depth}, {nullptr, depth}, {nullptr, DType::bf16}};
}

TEST(GemmPlan, ChoosesByGpuAndPrecision) {
  EXPECT_EQ(plan_gemm(dense_product(4096, 4096, 4096), kH100).kernel, persistent);
  EXPECT_EQ(plan_gemm(dense_product(16, 1024, 4096), kH100).kernel, split);
  EXPECT_EQ(plan_gemm(dense_product(4096, 4096, 4096), kA100).tile_rows, 128);
  EXPECT_EQ(plan_gemm(dense_product(4096, 4096, 4096), kT4).tile_rows, 64);
  EXPECT_EQ(plan_gemm(dense_product(64, 64, 64, Precision::f32), kH100).kernel, plain);
  EXPECT_EQ(plan_gemm(dense_product(64, 64, 64, Precision::tf32), kA100).kernel, tiled);
  EXPECT_EQ(plan_gemm(dense_product(64, 64, 64, Precision::tf32), kT4).kernel, plain);
  EXPECT_EQ(plan_gemm(dense_product(64, 64, 64, Precision::e4m3), kA100).precision, Precision::f16);
}

TEST(GemmPlan, HopperFillsTheGpuWithTheWidestTilesThatDo) {
  const auto columns = [](int64_t rows, int64_t outputs) {
    return plan_gemm(dense_product(rows, outputs, 4096), kH100).tile_columns;
  };
  EXPECT_EQ((std::array{columns(4096, 4096), columns(512, 28672), columns(512, 6144), columns(512, 4096)}),
            (std::array{256, 224, 192, 128}));
}

TEST(GemmPlan, ShortStepsOfDecodingLeaveRoomForTheNextKernel) {
  Gemm gemm = dense_product(64, 2304, 768);
  gemm.b_is_constant = true;
  EXPECT_EQ(plan_gemm(gemm, kH100).per_sm, 2);
  gemm.rows = 512;
  EXPECT_EQ(plan_gemm(gemm, kH100).per_sm, 1);
}

TEST(GemmPlan, EachWriterGetsOnlyItsOwnEpiloguesAndWidths) {
  using enum GemmPlan::Writer;
  Gemm gemm = dense_product(512, 28672, 4096);
  const auto chosen = [&] {
    const GemmPlan plan = plan_gemm(gemm, kH100);
    return std::pair(plan.writer, plan.tile_columns % 64);
  };
  gemm.gated = true, gemm.activation = Activation::silu;
  EXPECT_EQ(chosen(), std::pair(fusing, 32));
  gemm.activation = Activation::identity;
  EXPECT_EQ(chosen(), std::pair(general, 0));
  gemm.gated = false;
  EXPECT_EQ(chosen(), std::pair(rounding, 32));
  gemm.out.dtype = DType::f32;
  EXPECT_EQ(chosen(), std::pair(adding, 32));
  gemm.columns += 4;
  EXPECT_EQ(chosen(), std::pair(general, 0));
}

TEST(GemmPlan, EverySplitHasAStepAndAnSm) {
  std::mt19937 random(5);  // NOLINT(cert-msc*): the cases must repeat
  const auto size = [&] { return 1 + static_cast<int64_t>(random() % (1U << random() % 15)); };
  for (int i = 0; i < 5000; ++i) {
    const Gemm gemm = dense_product(size(), size(), size(), i % 2 == 0 ? Precision::bf16 : Precision::i8);
    const GemmPlan plan = plan_gemm(gemm, kH100);
    if (plan.kernel != split) continue;
    ASSERT_LE(plan.cluster,
              std::min<int64_t>(kMostSplits, ceil_div(gemm.depth * bytes_of(gemm.precision), 128)));
    if (plan.cluster == 1 && plan.per_sm == 2) continue;
    ASSERT_LE(planning::tile_count(gemm, plan.tile_rows, plan.tile_columns) * plan.cluster,
              plan.per_sm * kH100.sm_count);
  }
}

TEST(GemmPlan, CopiesOnlyWhatCannotBeReadInPlace) {
  Gemm gemm = dense_product(100, 200, 64);
  EXPECT_EQ(plan_gemm(gemm, kH100).workspace_bytes(), 0);
  gemm.b = {nullptr, 1, 200};
  EXPECT_EQ(plan_gemm(gemm, kA100).workspace_bytes(), 0);
  gemm.precision = Precision::i8;
  EXPECT_EQ(plan_gemm(gemm, kH100).workspace_bytes(), 200 * 64);
  EXPECT_EQ(plan_gemm(dense_product(100, 200, 63), kH100).workspace_bytes(), 300 * 128);
  EXPECT_EQ(plan_gemm(dense_product(100, 200, 63, Precision::f32), kH100).workspace_bytes(), 0);
}

TEST(GemmPlan, RefusesWhatNoKernelCanDo) {
  EXPECT_THROW(plan_gemm(dense_product(int64_t{1} << 31, 8, 8), kH100), ValueError);
  EXPECT_THROW(plan_gemm(dense_product(8, 8, 1 << 17, Precision::i8), kH100), ValueError);
  EXPECT_THROW(plan_gemm(dense_product(8, 8, 8, Precision::f64), kH100), ValueError);
  Gemm gemm = dense_product(8, 7, 8);
  gemm.gated = true;
  EXPECT_THROW(plan_gemm(gemm, kH100), ValueError);
}

}  // namespace
}  // namespace treadle::cuda
