#include <treadle/engine/penalty_lists.hpp>

#include <unordered_map>

#include <treadle/kernels/cuda_backend/run_ahead.hpp>

namespace treadle {
namespace {

using kernels::PenaltyList;
using kernels::TokenTally;

std::vector<TokenTally> tallies_of(const Sequence& sequence, int32_t vocabulary) {
  const Sampling& sampling = sequence.request.sampling;
  std::vector<TokenTally> tallies;
  std::unordered_map<Token, size_t> places;
  const auto tally_of = [&](Token token) -> TokenTally& {
    const auto [place, is_new] = places.try_emplace(token, tallies.size());
    return is_new ? tallies.emplace_back(TokenTally{token, TokenTally::kNotInText, 0})
                  : tallies[place->second];
  };
  for (const auto& [token, bias] : sampling.logit_bias) tally_of(token).bias = bias;
  if (!sampling.penalties().has_effect()) return tallies;
  for (const Token token : sequence.request.prompt) {
    if (token < vocabulary) tally_of(token).times = 0;
  }
  for (const Token token : sequence.generated()) {
    TokenTally& tally = tally_of(token);
    tally.times = std::max(tally.times, 0) + 1;
  }
  return tallies;
}

template <class T>
Tensor bytes_on(Device device, std::vector<T>& values) {
  const Tensor bytes =
      Tensor::from_memory(values.data(), {std::ssize(values) * int64_t{sizeof(T)}}, DType::u8);
  return Tensor::empty(bytes.shape(), DType::u8, device).copy_(bytes);
}

}  // namespace

const std::vector<PenaltyList>& PenaltyLists::prepare(const Step& step) {
  if (step.continues_previous && added_ < kRoom) return lists_;
  added_ = 0;
  lists_.clear();
  stored_lists_ = tallies_ = adjustments_ = {};

  std::vector<TokenTally> tallies;
  std::vector<LogitAdjustment> adjustments;
  std::vector<size_t> starts;
  bool can_grow = false;
  for (const Step::Entry& entry : step.entries) {
    PenaltyList& list = lists_.emplace_back(PenaltyList{entry.sequence->request.sampling.penalties()});
    starts.push_back(tallies.size());
    if (!entry.samples) continue;
    for (const TokenTally& tally : tallies_of(*entry.sequence, vocabulary_)) {
      tallies.push_back(tally);
      adjustments.push_back(list.penalties.adjustment_for(tally));
      ++list.count;
    }
    if (device_ == Device::cpu || !list.penalties.has_effect()) continue;
    can_grow = true;
    tallies.resize(tallies.size() + kRoom);
    adjustments.resize(tallies.size());
  }
  if (tallies.empty()) return lists_;

  adjustments_ = bytes_on(device_, adjustments);
  for (size_t i = 0; i < lists_.size(); ++i)
    lists_[i].adjustments = static_cast<LogitAdjustment*>(adjustments_.raw_data()) + starts[i];
  if (!can_grow) return lists_;

  tallies_ = bytes_on(device_, tallies);
  for (size_t i = 0; i < lists_.size(); ++i)
    lists_[i].tallies = static_cast<TokenTally*>(tallies_.raw_data()) + starts[i];
  stored_lists_ = bytes_on(device_, lists_);
  return lists_;
}

void PenaltyLists::tally(const Tensor& tokens, const Tensor& requests) {
  if (!stored_lists_.defined()) return;
  ++added_;
  cuda::run(kernels::TallyArgs{tokens.data<int32_t>(), static_cast<PenaltyList*>(stored_lists_.raw_data()),
                               static_cast<SampleRequest*>(requests.raw_data()),
                               static_cast<int>(lists_.size())});
}

}  // namespace treadle
