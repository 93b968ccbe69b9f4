#include "cc/view/splicer.h"

#include "cc/example/floats.h"
#include "cc/example/list_codec.h"
#include "cc/example/varint.h"

namespace tfs {
namespace {

size_t SizeAsField(size_t content) { return 1 + LengthSize(content) + content; }

char* WriteHeader(char tag, size_t content, char* out) {
  *out = tag;
  return WriteLength(content, out + 1);
}

void AppendCopies(int32_t value, int64_t count, std::string* out) {
  const size_t before = out->size();
  out->resize(before + count * sizeof(value));
  char* const first = out->data() + before;
  for (int64_t i = 0; value != 0 && i < count; ++i) Store(value, first + i * sizeof(value));
}

void AppendCopies(std::string_view value, uint64_t count, std::string* out) {
  if (value.size() == 1) out->append(count, value[0]);
  for (uint64_t i = 0; value.size() > 1 && i < count; ++i) *out += value;
}

Range ValuesOf(const Segment& segment, const CutKey& key) {
  return {segment.items.begin * key.values_per_item, segment.items.end * key.values_per_item};
}

}  // namespace

std::string Splicer::Counting(int64_t end) {
  std::string numbers(end * sizeof(int32_t), 0);
  for (int64_t i = 0; i < end; ++i) Store<int32_t>(i, numbers.data() + i * sizeof(int32_t));
  return numbers;
}

size_t Splicer::Entry::ValuesSize() const {
  size_t size = made.size();
  for (const std::string_view piece : pieces) size += piece.size();
  return size;
}

size_t Splicer::Entry::Size() const {
  const size_t list = is_one_field ? SizeAsField(ValuesSize()) : ValuesSize();
  return SizeAsField(key.size()) + SizeAsField(SizeAsField(list));
}

char* Splicer::Entry::Write(char* out) const {
  const size_t values = ValuesSize(), list = is_one_field ? SizeAsField(values) : values;
  out = WriteHeader(kField1, Size(), out);
  out = Copy(key, WriteHeader(kField1, key.size(), out));
  out = WriteHeader(kField2, SizeAsField(list), out);
  out = WriteHeader(kField1 + 8 * (kind - StoredList::kBytes), list, out);
  if (is_one_field) out = WriteHeader(kField1, values, out);
  for (const std::string_view piece : pieces) out = Copy(piece, out);
  return Copy(made, out);
}

Splicer::Entry& Splicer::NextEntry(std::string_view key, StoredList::Kind kind, bool is_one_field) {
  if (num_entries_ == entries_.size()) entries_.emplace_back();
  Entry& entry = entries_[num_entries_++];
  entry.key = key;
  entry.kind = kind;
  entry.is_one_field = is_one_field;
  entry.pieces.clear();
  entry.made.clear();
  return entry;
}

Status Splicer::AddValues(size_t number, const std::vector<FoundSegment>& segments,
                          int64_t filler) {
  const CutKey& key = recipe_.cut[number];
  const StoredList& first = segments[0].lists[number];
  const bool holds_strings = first.kind == StoredList::kBytes && first.width == 0;
  Entry& entry = NextEntry(key.name, first.kind, !holds_strings);
  bool has_exact = filler != 0 && !key.exact_filler.empty();
  for (const FoundSegment& found : segments) {
    StoredList& list = found.lists[number];
    std::string_view& piece = entry.pieces.emplace_back(list.values);
    // A whole row of varints need not be searched for its end.
    const bool is_all = found.segment.is_whole_row && list.width == 0;
    if (list.kind != first.kind || list.kind == StoredList::kNoKind ||
        !(is_all || list.Cut(ValuesOf(found.segment, key), &piece))) {
      return InvalidArgument("feature '", key.name, "' has too few values, or another kind");
    }
    has_exact |= !list.exact.empty();
  }
  if (filler != 0) {
    const std::string zero =
        holds_strings ? std::string{kField1, 0} : std::string(std::max<int64_t>(first.width, 1), 0);
    const std::string& value = key.filler.empty() ? zero : key.filler;
    const uint64_t count = filler * key.values_per_item;
    if (count > kMaxRecordBytes / value.size()) {
      return InvalidArgument("a row would be past the limit of 2 GiB");
    }
    AppendCopies(value, count, &entry.made);
  }
  if (has_exact) AddExactValues(number, segments, filler);
  return {};
}

// AddValues() has checked that the segments lie within their lists.
void Splicer::AddExactValues(size_t number, const std::vector<FoundSegment>& segments,
                             int64_t filler) {
  const CutKey& key = recipe_.cut[number];
  Entry& entry = NextEntry(key.name, StoredList::kBytes, true);
  entry.key += "/float64";
  for (const FoundSegment& found : segments) {
    const StoredList& list = found.lists[number];
    const Range values = ValuesOf(found.segment, key);
    if (!list.exact.empty()) {
      entry.made +=
          list.exact.substr(values.begin * sizeof(double), values.size() * sizeof(double));
      continue;
    }
    for (int64_t i = values.begin; i < values.end; ++i) {
      char bytes[sizeof(double)];
      entry.made.append(bytes, Store(ToFloat64(Load<uint32_t>(list.values.data(), i)), bytes));
    }
  }
  char rounded[sizeof(double)];
  Store(key.filler.empty() ? 0.0 : ToFloat64(Load<uint32_t>(key.filler.data())), rounded);
  const std::string_view value =
      key.exact_filler.empty() ? std::string_view(rounded, sizeof(rounded)) : key.exact_filler;
  AppendCopies(value, filler * key.values_per_item, &entry.made);
}

// They are raw, since decoding them as varints would take longer than the tokens do.
void Splicer::AddSegmentKeys(const std::vector<FoundSegment>& segments, int64_t filler) {
  Entry& ids = NextEntry("segment_ids", StoredList::kBytes, true);
  for (size_t i = 0; i < segments.size(); ++i) {
    AppendCopies(i + 1, segments[i].segment.items.size(), &ids.made);
  }
  AppendCopies(0, filler, &ids.made);
  Entry& positions = NextEntry("positions", StoredList::kBytes, true);
  for (const FoundSegment& found : segments) {
    positions.pieces.push_back(counting_.substr(0, found.segment.items.size() * sizeof(int32_t)));
  }
  AppendCopies(0, filler, &positions.made);
}

Status Splicer::Splice(const std::vector<FoundSegment>& segments, Framer& framer) {
  int64_t filler = recipe_.length;
  for (const FoundSegment& found : segments) filler -= found.segment.items.size();
  num_entries_ = 0;
  for (size_t key = 0; key < recipe_.cut.size(); ++key) {
    TFS_RETURN_IF_ERROR(AddValues(key, segments, filler));
  }
  if (recipe_.adds_segment_keys) AddSegmentKeys(segments, filler);

  const std::string &kept_context = segments[0].kept[0], &kept_lists = segments[0].kept[1];
  size_t context = kept_context.size();
  for (size_t i = 0; i < num_entries_; ++i) context += SizeAsField(entries_[i].Size());
  const size_t size =
      SizeAsField(context) + (kept_lists.empty() ? 0 : SizeAsField(kept_lists.size()));
  if (size > kMaxRecordBytes) return InvalidArgument("a row would be past the limit of 2 GiB");
  char* out = Copy(kept_context, WriteHeader(kField1, context, framer.AddRecord(size)));
  for (size_t i = 0; i < num_entries_; ++i) out = entries_[i].Write(out);
  if (!kept_lists.empty()) Copy(kept_lists, WriteHeader(kField2, kept_lists.size(), out));
  return {};
}

}  // namespace tfs
