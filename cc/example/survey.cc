#include "cc/example/survey.h"

#include <algorithm>

#include "cc/base/text.h"
#include "cc/example/canonical.h"
#include "cc/example/plan.h"

namespace tfs {
namespace {

constexpr uint8_t kLoneVarint = 0x08;
constexpr uint8_t kLoneFloat = 0x0D;

struct Field {
  char tag;
  std::string_view bytes;
};

// Takes the next field. Returns false if it is cut short, or is not of the plain form.
bool TakeField(std::string_view& message, Field* field) {
  if (message.empty()) return false;
  field->tag = message[0];
  size_t start = 1;
  uint64_t size = 4;
  if (field->tag != kLoneFloat) {
    size = 0;
    for (int shift = 0;; shift += 7) {
      if (start == message.size() || shift > 63) return false;
      size |= uint64_t{message[start] & 0x7Fu} << shift;
      if ((message[start++] & 0x80) == 0) break;
    }
    if (field->tag == kLoneVarint) {
      size = 0;
    } else if (field->tag != kField1 && field->tag != kField2 && field->tag != kField3) {
      return false;
    }
  }
  if (size > message.size() - start) return false;
  field->bytes = message.substr(start, size);
  message.remove_prefix(start + size);
  return true;
}

bool AreVarints(std::string_view bytes) {
  const auto has_bit = [](char byte, int bit) { return (byte & bit) != 0; };
  // Ten bytes in a row that all go on are a varint that is too long.
  return (bytes.empty() || !has_bit(bytes.back(), 0x80)) &&
         std::search_n(bytes.begin(), bytes.end(), 10, 0x80, has_bit) == bytes.end();
}

bool CountValues(char kind, std::string_view list, bool* split, uint64_t* count) {
  uint64_t num_fields = 0;
  bool packed = false;
  for (Field field; !list.empty(); ++num_fields) {
    if (!TakeField(list, &field)) return false;
    const std::string_view bytes = field.bytes;
    if (field.tag == (kind == kField1 ? kField1 : kind == kField2 ? kLoneFloat : kLoneVarint)) {
      ++*count;
      continue;
    }
    if (field.tag != kField1) return false;
    packed = true;
    if (kind == kField2) {
      if (bytes.size() % sizeof(float) != 0) return false;
      *count += bytes.size() / sizeof(float);
    } else {
      if (!AreVarints(bytes)) return false;
      *count += std::count_if(bytes.begin(), bytes.end(), [](char b) { return (b & 0x80) == 0; });
    }
  }
  *split |= packed && num_fields > 1;
  return true;
}

}  // namespace

bool Survey::ReadFeature(std::string_view feature, Entry& entry) {
  uint64_t count = 0;
  if (!feature.empty()) {
    Field list;
    if (!TakeField(feature, &list) || (list.tag & 7) != 2 || !feature.empty()) return false;
    if (!CountValues(list.tag, list.bytes, &entry.split_list, &count)) return false;
    entry.kinds |= 1 << (list.tag >> 3);
  }
  entry.fewest = std::min(entry.fewest, count);
  entry.most = std::max(entry.most, count);
  return true;
}

bool Survey::ReadEntry(std::string_view bytes, bool is_list) {
  Entry entry = {};
  entry.bytes = FieldSize(bytes.size());
  Field key, value;
  if (!TakeField(bytes, &key) || key.tag != kField1) return false;
  if (!TakeField(bytes, &value) || value.tag != kField2 || !bytes.empty()) return false;
  // A Feature with no kind is the same as no key.
  entry.present = is_list || !value.bytes.empty();
  if (!is_list && entry.present && !ReadFeature(value.bytes, entry)) return false;
  for (Field step; is_list && !value.bytes.empty();) {
    if (!TakeField(value.bytes, &step) || step.tag != kField1) return false;
    if (!ReadFeature(step.bytes, entry)) return false;
  }

  auto found = by_key_[is_list].find(key.bytes);
  if (found == by_key_[is_list].end()) {
    if (!IsUtf8(key.bytes) || keys_.size() > kMaxFeatures) return false;
    KeySummary& summary = keys_.emplace_back(KeySummary{std::string(key.bytes), is_list});
    found = by_key_[is_list].emplace(summary.key, Known{&summary, 0}).first;
  }
  auto& [summary, place] = found->second;
  // Where a key comes twice, the second replaces the first.
  if (place >= entries_.size() || entries_[place].summary != summary) {
    place = entries_.size();
    entries_.emplace_back();
  }
  entry.summary = summary;
  entries_[place] = entry;
  return true;
}

bool Survey::ReadPlain(std::string_view record) {
  entries_.clear();
  for (Field map; !record.empty();) {
    if (!TakeField(record, &map) || (map.tag != kField1 && map.tag != kField2)) return false;
    for (Field entry; !map.bytes.empty();) {
      if (!TakeField(map.bytes, &entry) || entry.tag != kField1) return false;
      if (!ReadEntry(entry.bytes, map.tag == kField2)) return false;
    }
  }
  return true;
}

Status Survey::Add(std::string_view record) {
  const bool plain = ReadPlain(record);
  std::string rewritten;
  const bool sound = plain || (Canonicalize(record, true, &rewritten) && ReadPlain(rewritten));
  if (keys_.size() > kMaxFeatures) {
    return InvalidArgument("the records have more than ", kMaxFeatures, " features");
  }
  if (!sound) return InvalidArgument(kNotAnExample);
  for (const Entry& entry : entries_) {
    KeySummary& summary = *entry.summary;
    summary.kinds |= entry.kinds;
    summary.records += entry.present;
    summary.bytes += entry.bytes;
    summary.fewest = std::min(summary.fewest, entry.fewest);
    summary.most = std::max(summary.most, entry.most);
    summary.split_list |= entry.split_list;
    summary.unusual |= !plain;
  }
  return {};
}

}  // namespace tfs
