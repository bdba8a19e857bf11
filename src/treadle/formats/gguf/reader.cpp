#include <algorithm>

#include <treadle/core/integers.hpp>
#include <treadle/formats/gguf.hpp>
#include <treadle/formats/gguf/names.hpp>
#include <treadle/formats/json.hpp>

namespace treadle {
namespace {

namespace fs = std::filesystem;
using gguf::Cursor;
using gguf::refuse_damaged;

constexpr uint32_t kMaxDimensions = 4;
constexpr size_t kMaxNameBytes = 64;
constexpr uint64_t kMaxEntries = 1 << 20;  // of either table; models have a few thousand

constexpr std::pair<uint32_t, std::string_view> kOtherTypes[] = {
    {4, "q4_2"},      {5, "q4_3"},    {9, "q8_1"},   {15, "q8_k"},  {16, "iq2_xxs"},  {17, "iq2_xs"},
    {18, "iq3_xxs"},  {19, "iq1_s"},  {21, "iq3_s"}, {22, "iq2_s"}, {24, "i8"},       {25, "i16"},
    {26, "i32"},      {27, "i64"},    {28, "f64"},   {29, "iq1_m"}, {31, "q4_0_4_4"}, {32, "q4_0_4_8"},
    {33, "q4_0_8_8"}, {34, "tq1_0"},  {35, "tq2_0"}, {39, "mxfp4"}, {40, "nvfp4"},    {41, "q1_0"},
    {42, "q2_0"},     {43, "f8_e4m3"}};

WeightFormat format_numbered(uint32_t type, std::string_view tensor, std::string_view origin) {
  std::vector<std::string_view> supported;
  for (const WeightFormatInfo& info : kWeightFormats) {
    if (info.gguf_type == kNotInGguf) continue;
    if (info.gguf_type == type) return info.format;
    supported.push_back(info.name);
  }
  const auto* other = std::ranges::find(kOtherTypes, type, &std::pair<uint32_t, std::string_view>::first);
  fail("{}: tensor {:?} has the type {}, which is not supported; use a file with only {}", origin, tensor,
       other != std::end(kOtherTypes) ? std::string(other->second) : fmt::format("number {}", type),
       fmt::join(supported, ", "));
}

void read_signature(Cursor& cursor) {
  const std::string_view origin = cursor.origin();
  refuse_lfs_pointer(cursor.rest(), origin);
  TREADLE_CHECK(cursor.bytes(gguf::kMagic.size()) == gguf::kMagic,
                "{} is not a GGUF file: it does not start with \"GGUF\"; download or convert it again",
                origin);
  const auto version = cursor.number<uint32_t>();
  TREADLE_CHECK(version == 0 || version % (1 << 24) != 0,
                "{} is big-endian, which is not supported; use the little-endian file", origin);
  // Version 3 changed nothing but to allow big-endian files.
  TREADLE_CHECK(version == 2 || version == gguf::kVersion,
                "{} is GGUF version {}, and only 2 and 3 are supported; convert the model again", origin,
                version);
}

uint64_t read_count(Cursor& cursor, std::string_view things) {
  const auto count = cursor.number<uint64_t>();
  if (count > kMaxEntries) refuse_damaged(cursor.origin(), fmt::format("it claims {} {}", count, things));
  return count;
}

/// The entry, with its offset counted from the start of the data.
Gguf::Entry read_entry(Cursor& cursor) {
  const std::string_view name = cursor.text();
  const auto refuse = [&](std::string_view problem) {
    refuse_damaged(cursor.origin(), fmt::format("tensor {:.80?} {}", name, problem));
  };
  if (name.size() > kMaxNameBytes) refuse("has too long a name");
  const auto rank = cursor.number<uint32_t>();
  if (rank == 0 || rank > kMaxDimensions) refuse(fmt::format("has {} dimensions", rank));
  Shape shape;
  int64_t room = int64_t{1} << 48;
  for (uint32_t dim = 0; dim < rank; ++dim) {
    const auto size = cursor.number<int64_t>();
    if (size < 0 || size > room) refuse("is larger than any file");
    room /= std::max<int64_t>(size, 1);
    shape.insert(0, size);
  }
  const WeightFormat format = format_numbered(cursor.number<uint32_t>(), name, cursor.origin());
  if (shape.back() % info_of(format).block_weights != 0) {
    refuse(fmt::format("has rows of {} weights, which do not fill blocks of {}", shape.back(), format));
  }
  const auto offset = cursor.number<int64_t>();
  if (offset < 0 || offset > int64_t{1} << 60) refuse("starts beyond any file");
  return {{std::string(name), format, shape}, nullptr, offset};
}

void check_placement(std::vector<Gguf::Entry>& table, int64_t alignment, int64_t data_bytes,
                     std::string_view origin) {
  std::ranges::sort(table, {},
                    [](const Gguf::Entry& entry) { return std::pair(entry.offset, entry.bytes()); });
  int64_t end = 0;
  for (const Gguf::Entry& entry : table) {
    if (entry.offset < end || entry.offset % alignment != 0) {
      refuse_damaged(origin, fmt::format("tensor {:?} overlaps another or is misaligned", entry.name));
    }
    end = entry.offset + entry.bytes();
  }
  if (!table.empty() && end > data_bytes) {
    refuse_damaged(origin, fmt::format("it is truncated, with {} of {} bytes of data",
                                       std::max<int64_t>(data_bytes, 0), end));
  }
}

}  // namespace

Gguf::Gguf(const fs::path& file) {
  metadata_ = map_file(file);
  const int64_t count = metadata_.integer("split.count", 0, UINT16_MAX).value_or(0);
  if (count <= 1) return;

  const std::vector<std::string> parts = gguf::parts_of(file.string());
  TREADLE_CHECK(std::ssize(parts) == count,
                "{} is one of {} parts, which must be named like MODEL-00001-of-{:05}.gguf", file.string(),
                count, count);
  files_.clear();
  entries_.clear();
  for (int64_t part = 0; part < count; ++part) {
    TREADLE_CHECK(fs::exists(parts[part]), "{} is missing; download all {} parts", parts[part], count);
    const gguf::Metadata own = map_file(parts[part]);
    if (own.integer("split.no", 0, UINT16_MAX) != part ||
        own.integer("split.count", 0, UINT16_MAX) != count) {
      refuse_damaged(parts[part], fmt::format("it is not part {} of {}", part + 1, count));
    }
    if (part == 0) metadata_ = own;
  }
  const auto declared = metadata_.integer("split.tensors.count", 0, INT32_MAX).value_or(std::ssize(entries_));
  if (declared != std::ssize(entries_)) {
    refuse_damaged(parts[0], fmt::format("its parts hold {} tensors, not {}", entries_.size(), declared));
  }
}

gguf::Metadata Gguf::map_file(const fs::path& file) {
  const auto mapping = files_.emplace_back(std::make_shared<platform::MappedFile>(file));
  const std::string origin = file.string();
  Cursor cursor(mapping->bytes(), origin);
  read_signature(cursor);
  const uint64_t tensor_count = read_count(cursor, "tensors");
  const uint64_t setting_count = read_count(cursor, "settings");

  gguf::Metadata metadata(origin);
  for (uint64_t i = 0; i < setting_count; ++i) metadata.read_entry(cursor, mapping);
  std::vector<Entry> table;
  while (table.size() < tensor_count) table.push_back(read_entry(cursor));

  const int64_t alignment =
      metadata.integer("general.alignment", 8, 1 << 30).value_or(gguf::kDefaultAlignment);
  if (alignment % 8 != 0) metadata.refuse("general.alignment must be a multiple of 8");
  const int64_t file_bytes = std::ssize(mapping->bytes());
  const int64_t data_start = round_up(file_bytes - std::ssize(cursor.rest()), alignment);
  check_placement(table, alignment, file_bytes - data_start, origin);
  for (Entry& entry : table) {
    entry.file = mapping;
    entry.offset += data_start;
    if (!entries_.emplace(entry.name, entry).second) {
      refuse_damaged(origin, fmt::format("tensor {:?} appears twice", entry.name));
    }
  }
  return metadata;
}

const Gguf::Entry& Gguf::entry(std::string_view name) const {
  const auto found = entries_.find(name);
  TREADLE_CHECK(found != entries_.end(), "{} has no tensor {:?}", metadata_.origin(), name);
  return found->second;
}

Tensor Gguf::read_rows(std::string_view name, int64_t first, int64_t count) const {
  const Entry& stored = entry(name);
  const WeightFormatInfo& info = info_of(stored.format);
  Shape shape = stored.shape;
  const bool cuts_blocks = is_quantized(stored.format) && shape.rank() == 1 && count != shape[0];
  if (first < 0 || count < 0 || count > shape[0] - first || cuts_blocks) {
    fail<IndexError>("read_rows: {} rows from {} do not fit {:?} {}", count, first, name, shape);
  }
  shape[0] = first;
  char* data = stored.file->data() + stored.offset + info.bytes_for(shape.element_count());
  shape[0] = count;
  if (is_quantized(stored.format)) shape[shape.rank() - 1] = info.bytes_for(shape.back());
  return Tensor::from_memory(data, shape, stored_dtype(stored.format), Device::cpu, stored.file);
}

void Gguf::drop_resident_pages() const {
  for (const auto& file : files_) file->drop_resident_pages();
}

}  // namespace treadle
