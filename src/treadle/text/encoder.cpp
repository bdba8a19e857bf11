#include <treadle/text/encoder.hpp>

#include <string>
#include <utility>

#include <treadle/text/normalizer.hpp>
#include <treadle/text/spelling.hpp>

namespace treadle::text {
namespace {

AddedTokenFinder make_finder(const TokenizerSpec& spec, bool normalized) {
  std::vector<AddedToken> tokens;
  for (AddedToken token : spec.added_tokens) {
    if (token.normalized != normalized) continue;
    if (normalized) token.content = normalize(token.content, spec.normalizations);
    tokens.push_back(std::move(token));
  }
  return AddedTokenFinder(std::move(tokens));
}

}  // namespace

Encoder::Encoder(const TokenizerSpec& spec)
    : spec_(spec),
      raw_tokens_(make_finder(spec, false)),
      normalized_tokens_(make_finder(spec, true)),
      bpe_(spec.bpe) {
  for (const SplitRule& rule : spec.split_rules) splitters_.emplace_back(rule, spec.origin);
}

void Encoder::encode(std::string_view text, bool parse_special_tokens, std::vector<Token>& tokens) const {
  run(text, {parse_special_tokens, tokens});
}

void Encoder::encode(const AuthoredText& text, const MayWrite& may_write, std::vector<Token>& tokens) const {
  run(text.view(), {true, tokens, &text, &may_write});
}

void Encoder::run(std::string_view text, Job job) const {
  std::unique_ptr<WordCache> cache = borrow_cache();
  job.cache = cache.get();
  take_added_tokens(raw_tokens_, text, true, job, &Encoder::encode_raw);
  const std::scoped_lock lock(mutex_);
  idle_caches_.push_back(std::move(cache));
}

void Encoder::take_added_tokens(const AddedTokenFinder& finder, std::string_view text, bool starts_input,
                                Job& job, Stage encode_between) const {
  AddedTokenFinder::Filter counts;
  if (job.authored != nullptr) {
    counts = [&job](Token token, std::string_view match) {
      // Llama 2's normalization makes the space before a token part of it, whoever wrote that space.
      if (match.starts_with(kSpaceMark)) match.remove_prefix(kSpaceMark.size());
      const size_t start = match.data() - job.authored->view().data();
      return (*job.may_write)(job.authored->least_trusted(start, start + match.size()), token);
    };
  }
  for (size_t done = 0; done < text.size();) {
    const auto found = finder.find(text, done, job.parse_special_tokens, counts);
    const size_t plain_end = found ? found->start : text.size();
    if (plain_end > done)
      (this->*encode_between)(text.substr(done, plain_end - done), starts_input && done == 0, job);
    if (!found) break;
    job.tokens.push_back(found->token);
    done = found->end;
  }
}

void Encoder::encode_raw(std::string_view text, bool starts_input, Job& job) const {
  if (job.authored != nullptr) {
    const size_t start = text.data() - job.authored->view().data();
    const AuthoredText normal =
        normalize(job.authored->slice(start, start + text.size()), spec_.normalizations);
    Job inner = job;
    inner.authored = &normal;
    return take_added_tokens(normalized_tokens_, normal.view(), starts_input, inner,
                             &Encoder::encode_normalized);
  }
  std::string rewritten;
  if (!spec_.normalizations.empty()) text = rewritten = normalize(text, spec_.normalizations);
  take_added_tokens(normalized_tokens_, text, starts_input, job, &Encoder::encode_normalized);
}

void Encoder::encode_normalized(std::string_view text, bool starts_input, Job& job) const {
  std::string rewritten;
  if (spec_.mark_spaces) text = rewritten = replace_all(text, " ", kSpaceMark);
  const std::string_view space = spec_.mark_spaces ? kSpaceMark : " ";
  const bool wants_space = spec_.leading_space == LeadingSpace::Always ||
                           (spec_.leading_space == LeadingSpace::First && starts_input);
  if (wants_space && !text.starts_with(space)) text = rewritten = std::string(space).append(text);
  split_and_merge({&text, 1}, splitters_, job);
  job.cache->flush(job.tokens);
}

void Encoder::split_and_merge(Pieces pieces, std::span<const Splitter> splitters, Job& job) const {
  const auto merge = [&](Pieces words) { job.cache->encode(words, job.tokens); };
  if (!splitters.empty()) {
    const PieceSink split_further = [&](Pieces parts) { split_and_merge(parts, splitters.subspan(1), job); };
    for (const std::string_view piece : pieces) splitters.front().split(piece, split_further);
  } else if (bpe_.can_split_words()) {
    for (const std::string_view piece : pieces) bpe_.split_words(piece, merge);
  } else {
    merge(pieces);
  }
}

std::unique_ptr<WordCache> Encoder::borrow_cache() const {
  if (const std::scoped_lock lock(mutex_); !idle_caches_.empty()) {
    std::unique_ptr<WordCache> cache = std::move(idle_caches_.back());
    idle_caches_.pop_back();
    return cache;
  }
  return std::make_unique<WordCache>(bpe_);
}

}  // namespace treadle::text
