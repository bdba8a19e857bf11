// Who holds each page of the KV cache, and which prefixes can be taken up again.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include <treadle/text/token.hpp>

namespace treadle {

/// Hands out the numbers of KV pages; the runner gives a page memory when it first meets it.
///
/// Computed pages form a tree, in which each is filed under the page before it and its own tokens, so a match
/// is exact. Any number of sequences may hold a filed page, and none writes to it. One that nobody holds
/// stays until its number is needed, the least recently used going first.
class PagePool {
 public:
  using Pages = std::vector<int32_t>;  // a sequence's, in order
  using Tokens = std::span<const Token>;

  /// It issues a new number only while at most `idle_limit` pages stay on file with no holder.
  PagePool(int64_t capacity, int64_t idle_limit) : capacity_(capacity), idle_limit_(idle_limit) {}

  /// At least as many as it has issued.
  void set_capacity(int64_t capacity) { capacity_ = capacity; }

  /// Pages that nobody holds.
  int64_t available() const { return capacity_ - std::ssize(pages_) + std::ssize(free_) + std::ssize(idle_); }

  /// Those of them that are on file.
  int64_t cached() const { return std::ssize(idle_); }

  /// Whether there is room for a sequence of `count` pages that may reuse `prefix`.
  bool can_open(Tokens prefix, int64_t count) const;

  /// Makes that room in an empty list, and returns how many positions of it are already computed.
  int64_t open(Pages& pages, Tokens prefix, int64_t count);

  /// Grows `pages` to `count`, or leaves it alone and returns false.
  bool grow(Pages& pages, int64_t count);

  /// Files the pages that `computed` fills. One that is on file already takes the place of the sequence's
  /// own.
  void share(Pages& pages, Tokens computed);

  /// Gives up the pages, and leaves `computed` on file, to its last token.
  void release(Pages& pages, Tokens computed);

  /// Gives up the pages, and forgets those that nothing else builds on.
  void discard(Pages& pages);

 private:
  static constexpr int32_t kRoot = -1;
  using Key = std::pair<int32_t, std::vector<Token>>;  // the page before, and this one's tokens
  using Tree = std::map<Key, int32_t>;

  struct Page {
    int32_t holders = 0;
    std::optional<Tree::iterator> filed;
    std::list<int32_t>::iterator idle;  // valid while it is filed and has no holders
  };

  static Key key_at(const Pages& pages, int64_t index, Tokens tokens);
  Pages find_whole_pages(Tokens prefix) const;
  int64_t take_over_last_page(Pages& pages, Tokens prefix);
  bool is_unused_leaf(int32_t page) const;
  void hold(int32_t page);
  void drop(int32_t page);
  void evict(int32_t page);

  int64_t capacity_;
  int64_t idle_limit_;
  std::vector<Page> pages_;  // all that were ever issued
  Tree tree_;
  Pages free_;
  std::list<int32_t> idle_;  // the least recently used first, and so every page before its parent
};

}  // namespace treadle
