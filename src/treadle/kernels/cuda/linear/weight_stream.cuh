// How a warp gets its weights: through a ring of chunks in shared memory that is its own, and so needs no
// barrier. It fills the ring before the previous kernel has finished, since weights do not depend on it.
#pragma once

#include <treadle/kernels/cuda/block_fragments.cuh>
#include <treadle/kernels/cuda/launch.cuh>
#include <treadle/kernels/cuda/linear/plan.hpp>
#include <treadle/kernels/cuda/tensor_core.cuh>

namespace treadle::cuda {

/// A chunk of a row-major matrix. In one step a lane takes a vector's worth of inputs' columns, from each of
/// two neighbouring rows.
template <class Stored>
struct PlainChunk {
  using Input = std::conditional_t<std::is_same_v<Stored, Float8>, BFloat16, Stored>;
  static constexpr int kColumns = kPlainChunkRowBytes / sizeof(Stored);
  static constexpr int kSteps = kColumns * sizeof(Input) / (4 * kVectorBytes);

  static constexpr int kRowBytes = kPlainChunkRowBytes;

  __device__ static int row_bytes(int columns) { return columns * static_cast<int>(sizeof(Stored)); }
  __device__ static int64_t tile_bytes(int columns) { return int64_t{kChunkRows} * row_bytes(columns); }

  /// Zeros take the place of whatever lies past the matrix.
  __device__ void start_copy(const char* tile, int byte, int row_bytes, int rows) {
    constexpr int kPieces = kRowBytes / kVectorBytes;
    const int mine = lane_index() % kPieces * kVectorBytes, first = lane_index() / kPieces;
    const char* from = tile + (first * row_bytes + byte + mine);
    rows = byte + mine < row_bytes ? rows - first : 0;
#pragma unroll
    for (int row = 0; row < kChunkRows; row += 2, from += 2 * row_bytes)
      copy_async(at(row, mine) + first * kRowBytes, from, row < rows);
  }

  __device__ uint4 read(int row, int step) {
    const uint8_t* from = at(2 * fragment_row() + row, (4 * step + lane_index() % 4) * kLaneBytes);
    if constexpr (std::is_same_v<Stored, Float8>) {
      const uint2 codes = *reinterpret_cast<const uint2*>(from);
      return {widen(codes.x, 0), widen(codes.x, 1), widen(codes.y, 0), widen(codes.y, 1)};
    } else {
      return *reinterpret_cast<const uint4*>(from);
    }
  }

 private:
  static constexpr int kLaneBytes = kVectorBytes * sizeof(Stored) / sizeof(Input);

  /// Neighbouring quads of lanes read together, so their rows must start in different banks.
  __device__ uint8_t* at(int row, int byte) { return bytes_[row] + (byte ^ row / 2 * 4 * kLaneBytes % 128); }

  /// Two codes as bf16: their bits moved into its fields, and then the difference between the exponents'
  /// biases.
  __device__ static uint32_t widen(uint32_t codes, int pair) {
    const uint32_t tops = __byte_perm(codes, 0, 0x1404 + 0x2020 * pair);
    const uint32_t small = mask_into(tops >> 4, 0x07F0 * kBothHalves, tops & 0x8000 * kBothHalves);
    return multiply_add_pairs(small, 0x7B80 * kBothHalves, 0x8000 * kBothHalves);
  }

  alignas(kVectorBytes) uint8_t bytes_[kChunkRows][kPlainChunkRowBytes];
};

/// A chunk of a panel of format F, which is one run of bytes.
template <class F>
struct BlockChunk {
  using Input = BFloat16;
  static constexpr int kColumns = kBlockChunkColumns;
  static constexpr int kSteps = kColumns / blocks::kStepColumns;
  static constexpr int kStepGroups = blocks::kStepColumns / F::kCoding.group_weights;

  static constexpr int kBlockBytes = blocks::PanelLayout::of<F>().block_bytes;
  static constexpr int kRowBytes = kColumns / F::kWeights * kBlockBytes;

  __device__ static int row_bytes(int columns) { return columns / F::kWeights * kBlockBytes; }
  __device__ static int64_t tile_bytes(int columns) { return row_bytes(columns); }

  __device__ void start_copy(const char* tile, int byte, int row_bytes, int) {
    constexpr int kWarpBytes = kWarpLanes * kVectorBytes;
    const int mine = lane_index() * kVectorBytes, left = row_bytes - byte - mine;
#pragma unroll
    for (int i = 0; i < kRowBytes; i += kWarpBytes) {
      if (i + kWarpBytes <= kRowBytes || mine < kRowBytes - i)
        copy_async(bytes_ + mine + i, tile + (byte + mine) + i, i < left);
    }
  }

  __device__ LaneLevels<F> levels(int step) const { return {block(step), step % kBlockSteps, lane_index()}; }

  __device__ LaneScalings<F> scalings(int step, int group) const {
    return {block(step), step % kBlockSteps * kStepGroups + group, lane_index()};
  }

 private:
  static constexpr int kBlockSteps = F::kWeights / blocks::kStepColumns;

  __device__ const uint8_t* block(int step) const { return bytes_ + step / kBlockSteps * kBlockBytes; }

  alignas(kVectorBytes) uint8_t bytes_[kRowBytes];
};

/// Indices from `first`, in steps, and below `end`.
struct Stride {
  int first, step, end;
};

/// Some of the chunks of some of a matrix's tiles, tile after tile.
template <class Chunk>
class WeightStream {
 public:
  /// If `is_paced`, each chunk waits for the one before. Short queues keep memory quick for the kernels that
  /// are still at work.
  __device__ WeightStream(const kernels::Matrix& matrix, Stride tiles, Stride chunks, Chunk* ring, int stages,
                          bool is_paced)
      : row_bytes_(Chunk::row_bytes(static_cast<int>(matrix.columns))),
        bytes_{chunks.first * Chunk::kRowBytes, chunks.step * Chunk::kRowBytes,
               chunks.end * Chunk::kRowBytes},
        tile_step_(tiles.step * Chunk::tile_bytes(static_cast<int>(matrix.columns))),
        tile_(static_cast<const char*>(matrix.values.data) +
              tiles.first * Chunk::tile_bytes(static_cast<int>(matrix.columns))),
        row_step_(tiles.step * kChunkRows),
        rows_left_(min(static_cast<int>(matrix.rows), tiles.end * kChunkRows) - tiles.first * kChunkRows),
        ring_(ring),
        stages_(stages) {
#pragma unroll 1
    for (int stage = 0; stage < stages; ++stage) {
      if (is_paced) wait_for_copies<kPacedBytes / sizeof(Chunk) - 1>();
      advance();
    }
  }

  /// Waits for it, and for every copy that this warp started before the stream.
  __device__ Chunk& front() const {
    stages_ > kInFlight ? wait_for_copies<kInFlight>()
    : stages_ > 1       ? wait_for_copies<1>()
                        : wait_for_copies<0>();
    __syncwarp();
    return ring_[stage_];
  }

  /// Starts loading a later chunk in place of the front one.
  __device__ void advance() {
    if (rows_left_ > 0) {
      __syncwarp();
      ring_[stage_].start_copy(tile_, byte_, row_bytes_, rows_left_);
      byte_ += bytes_.step;
      if (byte_ >= bytes_.end) byte_ = bytes_.first, tile_ += tile_step_, rows_left_ -= row_step_;
    }
    commit_copies();
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
  }

 private:
  static constexpr size_t kPacedBytes = std::max<size_t>(sizeof(Chunk), 5120);

  /// Enough to hide memory's latency. The instruction that waits takes only a constant.
  static constexpr int kInFlight = std::max<int>(2, 8192 / sizeof(Chunk));

  int row_bytes_;
  Stride bytes_;
  int64_t tile_step_;
  const char* tile_;  // of the next chunk to load
  int byte_ = bytes_.first;
  int row_step_, rows_left_;
  Chunk* ring_;
  int stages_;
  int stage_ = 0;
};

}  // namespace treadle::cuda
