#include "cc/example/survey.h"

#include <algorithm>

#include "cc/base/text.h"
#include "cc/example/plan.h"

namespace tfs {
namespace {

constexpr uint8_t kLoneVarint = 0x08;
constexpr uint8_t kLoneFloat = 0x0D;

struct Field {
  char tag;
  std::string_view bytes;
};

// Takes the next field. Returns false if it is cut short, or of a sort that no Example has.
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

bool CountValues(char kind, std::string_view list, KeySummary& summary, uint64_t* count) {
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
      if (!bytes.empty() && (bytes.back() & 0x80) != 0) return false;
      *count += std::count_if(bytes.begin(), bytes.end(), [](char b) { return (b & 0x80) == 0; });
    }
  }
  summary.split_list |= packed && num_fields > 1;
  return true;
}

bool AddFeature(std::string_view feature, KeySummary& summary) {
  uint64_t count = 0;
  if (!feature.empty()) {
    Field list;
    if (!TakeField(feature, &list) || (list.tag & 7) != 2 || !feature.empty()) return false;
    if (!CountValues(list.tag, list.bytes, summary, &count)) return false;
    summary.kinds |= 1 << (list.tag >> 3);
  }
  summary.fewest = std::min(summary.fewest, count);
  summary.most = std::max(summary.most, count);
  return true;
}

}  // namespace

KeySummary* Survey::Find(std::string_view key, bool is_list) {
  const auto found = by_key_[is_list].find(key);
  if (found != by_key_[is_list].end()) return found->second;
  if (!IsUtf8(key)) return nullptr;
  KeySummary& summary = keys_.emplace_back();
  summary.key = key;
  summary.is_list = is_list;
  return by_key_[is_list][summary.key] = &summary;
}

bool Survey::AddEntry(std::string_view entry, bool is_list) {
  const size_t size = FieldSize(entry.size());
  Field key, value;
  if (!TakeField(entry, &key) || key.tag != kField1) return false;
  if (!TakeField(entry, &value) || value.tag != kField2 || !entry.empty()) return false;
  KeySummary* const summary = Find(key.bytes, is_list);
  if (summary == nullptr) return false;
  summary->bytes += size;
  if (!is_list && value.bytes.empty()) return true;  // No kind: the same as no key.
  summary->records += summary->last_record != num_records_;
  summary->last_record = num_records_;
  if (!is_list) return AddFeature(value.bytes, *summary);
  for (Field step; !value.bytes.empty();) {
    if (!TakeField(value.bytes, &step) || step.tag != kField1) return false;
    if (!AddFeature(step.bytes, *summary)) return false;
  }
  return true;
}

Status Survey::Add(std::string_view record) {
  const auto refuse = [] {
    return InvalidArgument("it is not a tf.train.Example or tf.train.SequenceExample");
  };
  for (Field map; !record.empty();) {
    if (!TakeField(record, &map) || (map.tag != kField1 && map.tag != kField2)) return refuse();
    for (Field entry; !map.bytes.empty();) {
      if (!TakeField(map.bytes, &entry) || entry.tag != kField1) return refuse();
      if (!AddEntry(entry.bytes, map.tag == kField2)) return refuse();
      if (keys_.size() > kMaxFeatures) {
        return InvalidArgument("the records have more than ", kMaxFeatures, " features");
      }
    }
  }
  ++num_records_;
  return {};
}

}  // namespace tfs
