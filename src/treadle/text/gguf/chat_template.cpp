#include <treadle/text/gguf/embedded.hpp>

namespace treadle::text {
namespace {

constexpr const char* kSource = "tokenizer.chat_template";
constexpr const char* kToolSource = "tokenizer.chat_template.tool_use";

}  // namespace

ChatTemplate read_embedded_template(const gguf::Metadata& metadata,
                                    ChatTemplate::SpecialTokens special_tokens) {
  return ChatTemplate(std::string(metadata.text(kSource).value_or("")), std::move(special_tokens),
                      std::string(metadata.text(kToolSource).value_or("")));
}

void embed_template(const ChatTemplate& chat_template, gguf::Metadata& metadata) {
  if (!chat_template.source().empty()) metadata.set(kSource, chat_template.source());
  metadata.erase(kToolSource);
  metadata.erase("tokenizer.chat_templates");
  if (chat_template.tool_source().empty()) return;
  metadata.set(kToolSource, chat_template.tool_source());
  metadata.set("tokenizer.chat_templates", std::vector<std::string>{"tool_use"});
}

}  // namespace treadle::text
