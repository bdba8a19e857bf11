// Building a Decoder for training, whose parameters all lie in one flat array.
#pragma once

#include <treadle/models/decoder.hpp>
#include <treadle/models/trainable.hpp>

namespace treadle {

/// Where one of transformers' tensors lies among the parameters, with a row for each output.
struct TrainedTensor {
  TensorSpec spec;
  int64_t first;
  float offset;  // that the model's values have over the stored ones

  Tensor in(const Tensor& flat) const {
    return flat.narrow(0, first, spec.shape.element_count()).view(spec.row_shape());
  }
};

/// Vectors come first and matrices follow in the order of the forward pass, so backward finishes their
/// gradients from the end down.
struct TrainingDecoder {
  Decoder decoder;
  optim::FlatParameters parameters;
  std::map<std::string, TrainedTensor> tensors;
};

/// Where the first values come from; like the members of Checkpoint, but floats may be on any device.
struct WeightSource {
  std::function<WeightFormat(const TensorSpec&)> frozen_format;
  std::function<void(const TensorSpec&, WeightFormat, const RowSink&)> read;
};

/// Backward calls `on_ready` as each matrix of a block, or an untied head, has its gradient.
TrainingDecoder load_for_training(const ModelSpec& spec, const WeightSource& source,
                                  const TrainableOptions& options,
                                  const TrainableModel::OnGradientsReady& on_ready);

}  // namespace treadle
