#include "tokenizer/files/sentencepiece_file.h"

#include <cstdint>
#include <exception>
#include <string_view>

#include "base/fail.h"
#include "base/mapped_file.h"
#include "base/utf8.h"

namespace unspool::text {
namespace {

// The library neither checks nor shows a model's table of replacements, and follows its links blindly. So these few
// fields of sentencepiece_model.proto are read here first.
constexpr std::uint64_t kTrainerSpecField = 2;
constexpr std::uint64_t kNormalizerSpecField = 3;
constexpr std::uint64_t kDenormalizerSpecField = 5;
constexpr std::uint64_t kModelTypeField = 3;
constexpr std::uint64_t kCharacterMapField = 2;
constexpr std::string_view kUnigramType = "\x01";

/// The library has room for this many matches at one place in a text.
constexpr std::uint8_t kMaxRuleBytes = 32;

/// Reads the wire format of protocol buffers. Its errors do not name the file.
class ProtoReader {
 public:
  /// The bytes of a field, unless it is absent.
  static std::optional<std::string_view> find(std::string_view message, std::uint64_t number) {
    std::optional<std::string_view> found;
    for (ProtoReader reader(message); !reader.rest_.empty();) {
      const std::uint64_t tag = reader.varint();
      const std::string_view value = reader.value(tag % 8);
      if (tag / 8 != number) continue;
      if (found) refuse("field {} is there twice", number);
      found = value;
    }
    return found;
  }

 private:
  explicit ProtoReader(std::string_view message) : rest_(message) {}

  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) refuse("it ends inside a field");
    const std::string_view bytes = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return bytes;
  }

  std::uint64_t varint() {
    std::uint64_t result = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = static_cast<unsigned char>(take(1)[0]);
      result |= (byte & 0x7FU) << shift;
      if (byte < 0x80) return result;
    }
    refuse("a number has more than 64 bits");
  }

  std::string_view value(std::uint64_t wire_type) {
    const std::string_view start = rest_;
    switch (wire_type) {
      case 0: varint(); return start.substr(0, start.size() - rest_.size());
      case 1: return take(8);
      case 2: return take(varint());
      case 5: return take(4);
      default: refuse("it is not a protocol buffer");
    }
  }

  std::string_view rest_;
};

std::string_view character_map_in(std::optional<std::string_view> spec) {
  return ProtoReader::find(spec.value_or(""), kCharacterMapField).value_or("");
}

void read_model(std::string_view bytes, SentencePieceFile& model) {
  if (bytes.starts_with("version https://git-lfs")) refuse("it is a Git LFS pointer: run `git lfs pull`");
  const auto trainer = ProtoReader::find(bytes, kTrainerSpecField);
  const auto normalizer = ProtoReader::find(bytes, kNormalizerSpecField);
  if (!trainer || !normalizer) refuse("it ends before its settings");
  if (!character_map_in(ProtoReader::find(bytes, kDenormalizerSpecField)).empty()) {
    refuse("denormalizer_spec is not supported");
  }
  model.is_unigram = ProtoReader::find(*trainer, kModelTypeField).value_or(kUnigramType) == kUnigramType;
  if (const std::string_view map = character_map_in(normalizer); !map.empty()) {
    model.character_map = CharacterMap::parse(map);
    if (!model.character_map) refuse("precompiled_charsmap is damaged");
    if (model.character_map->has_rule_longer_than(kMaxRuleBytes)) {
      refuse("precompiled_charsmap has a rule of more than {} bytes", kMaxRuleBytes);
    }
  }
  if (const auto status = model.processor.LoadFromSerializedProto(bytes); !status.ok()) {
    const std::string_view message = status.message();
    refuse("sentencepiece says: {}", message.substr(0, valid_prefix_size(message)));
  }
  for (int id = 0; id < model.processor.GetPieceSize(); ++id) {
    const std::string& piece = model.processor.IdToPiece(id);
    if (valid_prefix_size(piece) < piece.size()) refuse("piece {} is not UTF-8", id);
  }
}

}  // namespace

SentencePieceFile::SentencePieceFile(const std::filesystem::path& path) {
  const MappedFile file(path);
  try {
    read_model(file.text(), *this);
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {  // The library throws too, for some damaged pieces.
    refuse("{}: not a usable SentencePiece model: {}", path.string(), error.what());
  }
}

}  // namespace unspool::text
