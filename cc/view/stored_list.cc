#include "cc/view/stored_list.h"

#include "cc/base/bytes.h"
#include "cc/example/canonical.h"
#include "cc/example/list_codec.h"
#include "cc/example/varint.h"
#include "cc/example/wire.h"

namespace tfs {
namespace {

constexpr int64_t kValuesPerMark = 1 << 14;

// A varint ends with the first byte whose top bit is clear.
int CountVarintEnds(uint64_t word) {
  return ((~word >> 7 & 0x0101010101010101) * 0x0101010101010101) >> 56;
}

bool IsVarintEnd(char byte) { return (byte & 0x80) == 0; }

// Takes the one field of a message. An empty message gives the field number 0.
bool TakeOnlyField(std::string_view message, wire::Field* field) {
  *field = {};
  return message.empty() ||
         (wire::TakeField(message, field) && field->type == wire::kDelimited && message.empty());
}

// Returns false unless the Feature is in the plain form.
bool ReadFeature(std::string_view feature, bool is_raw, StoredList::Kind* kind,
                 std::string_view* values) {
  wire::Field list, content;
  if (!TakeOnlyField(feature, &list) || list.number > StoredList::kIntegers) return false;
  *values = list.bytes;
  if (list.number == StoredList::kNoKind) return true;
  const auto found = static_cast<StoredList::Kind>(list.number);
  if ((*kind != StoredList::kNoKind && *kind != found) || (is_raw && found != StoredList::kBytes)) {
    return false;
  }
  *kind = found;
  if (found == StoredList::kBytes && !is_raw) {
    return wire::ForEachField(list.bytes, [](const wire::Field& f) { return f.IsMessage(1); });
  }
  if (!TakeOnlyField(list.bytes, &content) || content.number > 1) return false;
  *values = content.bytes;
  return true;
}

}  // namespace

int64_t StoredList::Count() const {
  if (width != 0) return values.size() % width == 0 ? values.size() / width : -1;
  int64_t count = 0;
  if (kind == kIntegers) {
    for (const char byte : values) count += IsVarintEnd(byte);
    return values.empty() || IsVarintEnd(values.back()) ? count : -1;
  }
  wire::ForEachField(values, [&count](const wire::Field&) { return ++count > 0; });
  return count;
}

bool StoredList::Advance(Cursor* cursor, int64_t to) const {
  if (kind != kIntegers) {
    std::string_view rest = values.substr(cursor->byte);
    for (wire::Field field; cursor->value < to; ++cursor->value) {
      if (!wire::TakeField(rest, &field)) return false;
    }
    cursor->byte = values.size() - rest.size();
    return true;
  }
  auto [value, byte] = *cursor;
  // A whole word is taken only while it cannot hold the start of the value that is sought.
  for (; value + 8 < to && byte + 8 <= values.size(); byte += 8) {
    value += CountVarintEnds(Load<uint64_t>(values.data() + byte));
  }
  for (; value < to && byte < values.size(); ++byte) value += IsVarintEnd(values[byte]);
  *cursor = {value, byte};
  return value == to;
}

void StoredList::Mark() {
  if (width != 0) return;
  std::vector<Cursor> marks(1);
  for (Cursor next; Advance(&next, next.value + kValuesPerMark);) marks.push_back(next);
  marks_ = std::make_shared<const std::vector<Cursor>>(std::move(marks));
}

bool StoredList::Cut(Range stretch, std::string_view* bytes) {
  if (width != 0) {
    if (stretch.end > static_cast<int64_t>(values.size() / width)) return false;
    *bytes = values.substr(stretch.begin * width, stretch.size() * width);
    return true;
  }
  if (last_end_.value <= stretch.begin) {
    last_begin_ = last_end_;
  } else if (last_begin_.value > stretch.begin) {
    last_begin_ = {};
  }
  if (marks_) {
    const size_t number = std::min<size_t>(stretch.begin / kValuesPerMark, marks_->size() - 1);
    if ((*marks_)[number].value > last_begin_.value) last_begin_ = (*marks_)[number];
  }
  if (!Advance(&last_begin_, stretch.begin)) return false;
  if (last_end_.value > stretch.end || last_end_.value < stretch.begin) last_end_ = last_begin_;
  if (!Advance(&last_end_, stretch.end)) return false;
  *bytes = values.substr(last_begin_.byte, last_end_.byte - last_begin_.byte);
  return true;
}

ListFinder::ListFinder(const std::vector<CutKey>& cut, const std::vector<KeptKey>& kept)
    : cut_(cut) {
  for (const KeptKey& each : kept) roles_[each.is_list][each.key] = kKept;
  for (size_t i = 0; i < cut.size(); ++i) {
    auto& roles = roles_[cut[i].is_list];
    roles[cut[i].stored_key] = 2 * i;
    if (cut[i].is_exact)
      roles[exact_keys_.emplace_back(cut[i].stored_key + "/float64")] = 2 * i + 1;
  }
}

bool ListFinder::ReadValues(std::string_view message, bool is_list, bool is_raw,
                            StoredList::Kind* kind, std::string_view* values) {
  if (!is_list) return ReadFeature(message, is_raw, kind, values);
  std::string& joined = copies_.emplace_back();
  const bool is_plain = wire::ForEachField(message, [&](const wire::Field& step) {
    std::string_view own;
    if (!step.IsMessage(1) || !ReadFeature(step.bytes, is_raw, kind, &own)) return false;
    joined += own;
    return true;
  });
  *values = joined;
  return is_plain;
}

bool ListFinder::ReadEntry(std::string_view entry, bool is_list, StoredList* lists,
                           std::string* kept) {
  wire::Field key, value;
  std::string_view rest = entry;
  if (!wire::TakeField(rest, &key) || !key.IsMessage(1) || !TakeOnlyField(rest, &value) ||
      value.number != 2) {
    return false;
  }
  const auto found = roles_[is_list].find(key.bytes);
  if (found == roles_[is_list].end()) return true;
  const int role = found->second;
  if (role == kKept) {
    char header[1 + 10] = {kField1};
    kept->append(header, WriteLength(entry.size(), header + 1)) += entry;
    return true;
  }
  if (has_seen_[role]) return false;
  has_seen_[role] = true;
  StoredList& list = lists[role / 2];
  if (role % 2 == 1) {
    StoredList::Kind kind = StoredList::kNoKind;
    return ReadValues(value.bytes, is_list, true, &kind, &list.exact);
  }
  const int64_t raw_width = cut_[role / 2].raw_width;
  if (!ReadValues(value.bytes, is_list, raw_width != 0, &list.kind, &list.values)) return false;
  list.width = list.kind == StoredList::kFloats ? sizeof(float) : raw_width;
  return true;
}

bool ListFinder::FindInPlain(std::string_view record, StoredList* lists, std::string kept[2]) {
  std::fill_n(lists, cut_.size(), StoredList());
  has_seen_.assign(2 * cut_.size(), false);
  kept[0].clear();
  kept[1].clear();
  return wire::ForEachField(record, [&](const wire::Field& map) {
    const bool is_list = map.IsMessage(2);
    return (is_list || map.IsMessage(1)) &&
           wire::ForEachField(map.bytes, [&](const wire::Field& entry) {
             return entry.IsMessage(1) && ReadEntry(entry.bytes, is_list, lists, &kept[is_list]);
           });
  });
}

Status ListFinder::Find(std::string_view record, StoredList* lists, std::string kept[2]) {
  if (!FindInPlain(record, lists, kept)) {
    std::string& plain = copies_.emplace_back();
    if (!Canonicalize(record, !roles_[1].empty(), &plain)) {
      return InvalidArgument("it is not a tf.train.Example or tf.train.SequenceExample");
    }
    if (!FindInPlain(plain, lists, kept)) {
      return InvalidArgument("a feature that is to be cut is not stored as its schema says");
    }
  }
  for (size_t i = 0; i < cut_.size(); ++i) {
    const StoredList& list = lists[i];
    if (!list.exact.empty() &&
        (list.kind != StoredList::kFloats || list.exact.size() != 2 * list.values.size())) {
      return InvalidArgument("the exact values of feature '", cut_[i].name,
                             "' are not as many as the rounded ones");
    }
  }
  return {};
}

}  // namespace tfs
