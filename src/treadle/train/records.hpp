// From one line of a JSON Lines file to tokens, and which of them to learn.
#pragma once

#include <treadle/text/chat_template.hpp>
#include <treadle/train/rows.hpp>

namespace treadle::training {

/// How a model's text becomes tokens. Safe from many threads.
struct Encoding {
  Tokenizer tokenizer;
  ChatTemplate chat_template;
  std::vector<Token> stop_tokens;  // the first one, if there is one, ends each document
  int vocabulary;                  // the model's, which may be smaller than the tokenizer's

  /// The token that the tokenizer starts every text with, if it does.
  std::optional<Token> bos() const;

  /// Adds the token that ends a document, unless it is there already.
  void close(std::vector<Token>& tokens) const;

  /// Throws unless the model has all of them.
  void check(std::span<const Token> tokens) const;
};

/// A record has "messages", or "prompt" and "completion", or "text". A chat is one document, unless its
/// template rewrites earlier turns. Throws an Error that says what is wrong with it.
std::vector<Document> encode_record(std::string_view line, const Encoding& encoding);

}  // namespace treadle::training
