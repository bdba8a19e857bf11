#include <treadle/engine/page_pool.hpp>

#include <algorithm>

#include <treadle/kernels/args.hpp>

namespace treadle {

using kernels::kPageTokens;

PagePool::Key PagePool::key_at(const Pages& pages, int64_t index, Tokens tokens) {
  const Tokens rest = tokens.subspan(index * kPageTokens);
  const Tokens own = rest.first(std::min<size_t>(rest.size(), kPageTokens));
  return {index > 0 ? pages[index - 1] : kRoot, {own.begin(), own.end()}};
}

PagePool::Pages PagePool::find_whole_pages(Tokens prefix) const {
  Pages found;
  for (int64_t index = 0; index < std::ssize(prefix) / kPageTokens; ++index) {
    const auto entry = tree_.find(key_at(found, index, prefix));
    if (entry == tree_.end()) break;
    found.push_back(entry->second);
  }
  return found;
}

bool PagePool::can_open(Tokens prefix, int64_t count) const {
  const auto is_held = [&](int32_t page) { return pages_[page].holders > 0; };
  return count - std::ranges::count_if(find_whole_pages(prefix), is_held) <= available();
}

int64_t PagePool::open(Pages& pages, Tokens prefix, int64_t count) {
  pages = find_whole_pages(prefix);
  for (const int32_t page : pages) hold(page);
  const int64_t whole = std::ssize(pages) * kPageTokens;
  const int64_t partial = take_over_last_page(pages, prefix);
  grow(pages, count);
  return whole + partial;
}

/// A page that matches only in part cannot be shared, since the rest of it will be written. But if nothing
/// else needs it and at least half of it matches, it leaves the tree and becomes this sequence's own.
int64_t PagePool::take_over_last_page(Pages& pages, Tokens prefix) {
  const Key wanted = key_at(pages, std::ssize(pages), prefix);
  const auto usable_tokens = [&](Tree::const_iterator entry) -> int64_t {
    if (entry == tree_.end() || entry->first.first != wanted.first || !is_unused_leaf(entry->second))
      return 0;
    const std::vector<Token>& held = entry->first.second;
    const int64_t common = std::ranges::mismatch(held, wanted.second).in1 - held.begin();
    return 2 * common >= std::ssize(held) ? common : 0;
  };
  // The longest match is on one side or the other of where these tokens would be filed.
  auto best = tree_.lower_bound(wanted);
  if (best != tree_.begin() && usable_tokens(std::prev(best)) > usable_tokens(best)) --best;
  const int64_t tokens = usable_tokens(best);
  if (tokens == 0) return 0;
  evict(best->second);
  grow(pages, std::ssize(pages) + 1);  // takes the page that was freed last
  return tokens;
}

bool PagePool::grow(Pages& pages, int64_t count) {
  if (count - std::ssize(pages) > available()) return false;
  while (std::ssize(pages) < count) {
    if (free_.empty() && std::ssize(pages_) < capacity_ && cached() <= idle_limit_) {
      free_.push_back(static_cast<int32_t>(pages_.size()));
      pages_.emplace_back();
    }
    if (free_.empty()) evict(idle_.front());
    pages.push_back(free_.back());
    free_.pop_back();
    hold(pages.back());
  }
  return true;
}

void PagePool::share(Pages& pages, Tokens computed) {
  const int64_t whole = std::ssize(computed) / kPageTokens;
  int64_t index = whole;
  while (index > 0 && !pages_[pages[index - 1]].filed) --index;
  for (; index < whole; ++index) {
    const auto [entry, is_new] = tree_.emplace(key_at(pages, index, computed), pages[index]);
    if (is_new) {
      pages_[pages[index]].filed = entry;
    } else {
      drop(pages[index]);
      hold(pages[index] = entry->second);
    }
  }
}

void PagePool::release(Pages& pages, Tokens computed) {
  share(pages, computed);
  if (computed.size() % kPageTokens != 0) {
    const int64_t last = std::ssize(computed) / kPageTokens;
    const auto [entry, is_new] = tree_.emplace(key_at(pages, last, computed), pages[last]);
    if (is_new) pages_[pages[last]].filed = entry;
  }
  for (; !pages.empty(); pages.pop_back()) drop(pages.back());
}

void PagePool::discard(Pages& pages) {
  for (; !pages.empty(); pages.pop_back()) {
    drop(pages.back());
    if (is_unused_leaf(pages.back())) evict(pages.back());
  }
}

bool PagePool::is_unused_leaf(int32_t page) const {
  const auto child = tree_.lower_bound({page, {}});
  return pages_[page].filed && pages_[page].holders == 0 &&
         (child == tree_.end() || child->first.first != page);
}

void PagePool::hold(int32_t page) {
  if (pages_[page].holders++ == 0 && pages_[page].filed) idle_.erase(pages_[page].idle);
}

void PagePool::drop(int32_t page) {
  if (--pages_[page].holders > 0) return;
  if (pages_[page].filed) {
    pages_[page].idle = idle_.insert(idle_.end(), page);
  } else {
    free_.push_back(page);
  }
}

void PagePool::evict(int32_t page) {
  tree_.erase(*pages_[page].filed);
  idle_.erase(pages_[page].idle);
  pages_[page] = {};
  free_.push_back(page);
}

}  // namespace treadle
