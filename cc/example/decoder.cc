#include "cc/example/decoder.h"

#include "cc/example/canonical.h"
#include "cc/example/floats.h"

namespace tfs {
namespace {

constexpr size_t kUnknownKey = 2;
// The three nested headers between a key and a short value, and what adds 1 to their lengths.
constexpr size_t kTailSize = 6;
constexpr uint64_t kTailLengths = 0x010001000100;
constexpr uint64_t kMaxShortValue = 0x7F - 4;

// `next` is the request after this one, or null.
bool PackingFits(const Request& request, const Request* next) {
  const Packing& packing = request.packing;
  const Feature& feature = request.feature;
  const bool is_string = feature.type == ValueType::kString;
  if (packing.codec == Packing::kNone || packing.codec == Packing::kRecord) {
    if (packing.is_single || packing.items_are_steps || packing.has_shapes) return false;
    if (!packing.dims.empty()) return false;
    return packing.codec == Packing::kNone || (is_string && request.size == 1);
  }
  std::vector<int64_t> known = packing.dims;
  std::replace(known.begin(), known.end(), Packing::kAnySize, int64_t{1});
  if (CountValues(known) < 0) return false;
  if (is_string ? packing.codec != Packing::kTensor : !feature.raw) return false;
  if (feature.is_list && (packing.items_are_steps || packing.codec != Packing::kTensor))
    return false;
  if (packing.items_are_steps && request.size != Request::kAnySize) return false;
  if (!packing.has_shapes) return true;
  return next != nullptr && next->feature.type == ValueType::kInt64 && !next->optional &&
         next->feature.is_list == feature.is_list && next->size == Request::kAnySize &&
         next->packing.codec == Packing::kNone;
}

}  // namespace

Decoder::Key::Key(std::string_view name) : next(this), other_next(this) {
  char header[1 + 10];
  field.assign(header, WriteFieldHeader(kField1, name.size(), header)) += name;
  field_size = field.size();
  std::memcpy(head, field.data(), std::min(field_size, sizeof(head)));
  std::memset(mask, 0xFF, std::min(field_size, sizeof(mask)));
}

inline bool Decoder::Key::Begins(const char* entry, size_t size) const {
  const uint64_t difference = ((Load<uint64_t>(entry, 0) & mask[0]) ^ head[0]) |
                              ((Load<uint64_t>(entry, 1) & mask[1]) ^ head[1]);
  return difference == 0 && size > field_size &&
         (__builtin_expect(field_size <= sizeof(head), true) ||
          std::memcmp(entry + sizeof(head), &field[sizeof(head)], field_size - sizeof(head)) == 0);
}

Decoder::Decoder() {
  // No entry begins with one of these, since their masks hide what their heads ask for.
  for (size_t i = 0; i <= kUnknownKey; ++i) keys_.emplace_back("").mask[0] = 0;
}

Status Decoder::Create(const std::vector<Request>& requests, std::unique_ptr<Decoder>* out) {
  std::vector<Feature> features;
  for (const Request& request : requests) features.push_back(request.feature);
  Plan plan;  // What cannot be encoded cannot be decoded either.
  TFS_RETURN_IF_ERROR(Plan::Create(std::move(features), Message::kSequenceExample, &plan));

  std::unique_ptr<Decoder> decoder(new Decoder);
  for (const Request& request : requests) {
    const Feature& feature = request.feature;
    if (request.size < Request::kAnySize || request.size > static_cast<int64_t>(kMaxRecordBytes) ||
        (feature.is_list && request.size != Request::kAnySize)) {
      return FeatureError(feature, " cannot have ", request.size, " values in a record");
    }
    const Packing::Codec codec = request.packing.codec;
    if (!PackingFits(request, &request == &requests.back() ? nullptr : &request + 1) ||
        (codec == Packing::kRecord && requests.size() != 1)) {
      return FeatureError(feature, " cannot be packed in that way");
    }
    ColumnBuilder* const previous = decoder->columns_.empty() ? nullptr : &decoder->columns_.back();
    ColumnBuilder& column = decoder->columns_.emplace_back(request);
    if (previous != nullptr && previous->request().packing.has_shapes) {
      previous->set_shapes(&column);
      if (previous->makes_shapes()) continue;
    }
    decoder->wants_records_ = codec == Packing::kRecord;
    Key* const key = decoder->AddKey(feature.key, feature.is_list);
    decoder->wanted_.push_back(key);
    decoder->has_strings_ |= column.codec().is_string();
    decoder->has_lists_ |= feature.is_list;
    key->column = &column;
    if (feature.HasExactKey())
      decoder->AddKey(feature.ExactKey(), feature.is_list)->exact_for = &column;
    const char kind = column.codec().kind_tag();
    const char tail[8] = {kField2, 4, kind, 2, kField1, 0};
    key->tail = Load<uint64_t>(tail);
    key->is_packed = codec != Packing::kNone;
    if (request.size != 1 || key->is_packed) continue;
    if (kind == kField3) {
      key->shortcut =
          column.codec().value_width() == 8 ? Shortcut::kInt64 : Shortcut::kNarrowInteger;
    } else if (kind == kField2 && feature.type == ValueType::kFloat32) {
      key->shortcut = Shortcut::kFloat32;
    } else if (column.codec().narrows_float64()) {
      key->shortcut = Shortcut::kFloat64;
    } else if (column.codec().is_string()) {
      key->shortcut = Shortcut::kString;
    }
  }
  *out = std::move(decoder);
  return {};
}

Decoder::Key* Decoder::AddKey(std::string_view name, bool is_list) {
  Key& key = keys_.emplace_back(name);
  key.next = key.other_next = &keys_[kUnknownKey];
  return by_name_[is_list][std::string_view(key.field).substr(key.field_size - name.size())] = &key;
}

void Decoder::Start(int64_t num_rows, char* const* direct) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    columns_[i].Start(num_rows, columns_[i].request().is_direct() ? direct[i] : nullptr);
  }
  for (Key* key : wanted_) key->values = key->column->fixed_values();
  row_ = 0;
  rewritten_.clear();
}

// Returns null if the entry does not begin with a key. Otherwise sets `value` to what follows it.
[[gnu::noinline]] Decoder::Key* Decoder::FindKey(Key* previous, const char* entry, size_t size,
                                                 bool is_list, const char** value) {
  Key* key = previous->other_next;
  if (key->Begins(entry, size)) {
    *value = entry + key->field_size;
  } else {
    size_t length;
    const char* const name = ReadDelimited(entry + 1, entry + size, &length);
    if (*entry != kField1 || name == nullptr || name + length == entry + size) return nullptr;
    *value = name + length;
    const auto found = by_name_[is_list].find({name, length});
    if (found != by_name_[is_list].end()) {
      key = found->second;
    } else if (!IsUtf8({name, length})) {
      return nullptr;
    } else {
      const bool learns = keys_.size() < wanted_.size() + kMaxFeatures && length <= kMaxShortValue;
      key = learns ? AddKey({name, length}, is_list) : &keys_[kUnknownKey];
    }
  }
  previous->other_next = std::exchange(previous->next, key);
  return key;
}

// Returns false, with nothing done, unless what follows the key is one short value that fits.
inline bool Decoder::TakeShortcut(const Key& key, const char* value, const char* end) {
  const char* const bytes = value + kTailSize;
  const uint64_t size = end - bytes;
  if (size > kMaxShortValue ||
      (Load<uint64_t>(value) & 0xFFFFFFFFFFFF) != key.tail + size * kTailLengths) {
    return false;
  }
  uint64_t number;
  if (key.shortcut == Shortcut::kInt64) {
    if (ReadVarint(bytes, &number) != end) return false;
    Store(number, key.values + row_ * sizeof(number));
  } else if (key.shortcut == Shortcut::kFloat32) {
    if (size != sizeof(float)) return false;
    std::memcpy(key.values + row_ * sizeof(float), bytes, sizeof(float));
  } else if (key.shortcut == Shortcut::kString) {
    Store(std::string_view(bytes, size), key.values + row_ * sizeof(std::string_view));
  } else if (key.shortcut == Shortcut::kFloat64) {
    if (size != sizeof(float)) return false;
    Store(ToFloat64(Load<uint32_t>(bytes)), key.values + row_ * sizeof(double));
  } else {
    if (ReadVarint(bytes, &number) != end || !key.column->Fits(number)) return false;
    const int64_t width = key.column->codec().value_width();
    char* const out = key.values + row_ * width;
    width == 1   ? Store<uint8_t>(number, out)
    : width == 2 ? Store<uint16_t>(number, out)
                 : Store<uint32_t>(number, out);
  }
  return true;
}

inline bool Decoder::ReadMap(const char* in, const char* end, bool is_list) {
  const uint64_t this_try = try_;
  size_t num_found = 0;
  for (Key* key = &keys_[is_list]; in != end;) {
    size_t size;
    const char* const entry = ReadDelimited(in + 1, end, &size);
    if (*in != kField1 || entry == nullptr) return false;
    in = entry + size;
    const char* value;
    if (__builtin_expect(key->next->Begins(entry, size), true)) {
      key = key->next;
      value = entry + key->field_size;
    } else if (const char* found; (key = FindKey(key, entry, size, is_list, &found)) != nullptr) {
      value = found;
    } else {
      return false;
    }
    if (key->column != nullptr) {
      if (key->last_try == this_try) return false;
      key->last_try = this_try;
      ++num_found;
      if (key->shortcut != Shortcut::kNone && TakeShortcut(*key, value, in)) continue;
    }
    const char* const message = ReadDelimited(value + 1, in, &size);
    if (*value != kField2 || message == nullptr || message + size != in) return false;
    if (key->is_packed) {
      packed_values_.emplace_back(key->column, std::string_view(message, size));
    } else if (key->column != nullptr && !key->column->Add(row_, {message, size})) {
      failed_ = key->column;
      return false;
    }
    if (key->exact_for != nullptr) {
      if (key->last_try == this_try) return false;
      key->last_try = this_try;
      exact_values_.emplace_back(key->exact_for, std::string_view(message, size));
    }
  }
  num_found_ += num_found;
  return true;
}

[[gnu::noinline]] bool Decoder::AddExactValues() {
  for (const auto& [column, message] : exact_values_) {
    if (!column->AddExact(row_, message)) {
      failed_ = column;
      return false;
    }
  }
  return true;
}

[[gnu::noinline]] bool Decoder::AddPackedValues() {
  for (const auto& [column, message] : packed_values_) {
    if (!column->AddPacked(row_, message)) {
      failed_ = column;
      return false;
    }
  }
  return true;
}

// Returns false if the record is not in the plain form, or does not fit the requests.
inline bool Decoder::ReadPlain(std::string_view record) {
  ++try_;
  num_found_ = 0;
  exact_values_.clear();
  packed_values_.clear();
  for (const char* in = record.begin(), *end = record.end(); in != end;) {
    size_t size;
    const char* const map = ReadDelimited(in + 1, end, &size);
    const bool is_list = *in == kField2;
    if ((*in != kField1 && !is_list) || map == nullptr) return false;
    in = map + size;
    if ((!is_list || has_lists_) && !ReadMap(map, in, is_list)) return false;
  }
  for (size_t i = 0; num_found_ < wanted_.size(); ++i) {
    if (wanted_[i]->last_try == try_) continue;
    ++num_found_;
    if (!wanted_[i]->column->AddMissing(row_)) {
      failed_ = wanted_[i]->column;
      return false;
    }
  }
  if (!packed_values_.empty() && !AddPackedValues()) return false;
  return exact_values_.empty() || AddExactValues();
}

// What seemed not to fit may be replaced later in the record, so only this second try can tell.
[[gnu::noinline]] Status Decoder::ReadUnusual(std::string_view record) {
  if (!has_strings_) rewritten_.clear();
  std::string& plain = rewritten_.emplace_back();
  if (!Canonicalize(record, has_lists_, &plain)) {
    return InvalidArgument(kNotAnExample);
  }
  const size_t size = plain.size();
  plain.resize(size + kReadSlack);
  for (ColumnBuilder& column : columns_) column.Rewind(row_);
  failed_ = nullptr;
  if (ReadPlain({plain.data(), size})) return {};
  return failed_ ? InvalidArgument(failed_->problem())
                 : Status(Code::kInternal, "a rewritten record is not in the plain form");
}

Status Decoder::Add(const std::string_view* records, size_t count, size_t* refused) {
  if (wants_records_) {
    std::copy_n(records, count, reinterpret_cast<std::string_view*>(wanted_[0]->values) + row_);
    row_ += count;
    return {};
  }
  for (size_t i = 0; i < count; ++i, ++row_) {
    if (__builtin_expect(ReadPlain(records[i]), true)) continue;
    *refused = i;
    TFS_RETURN_IF_ERROR(ReadUnusual(records[i]));
  }
  return {};
}

}  // namespace tfs
