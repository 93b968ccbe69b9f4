#include "cc/example/list_codec.h"

#include "cc/example/float64.h"
#include "cc/example/floats.h"

namespace tfs {
namespace {

int64_t WidthOf(ValueType type) {
  switch (type) {
    case ValueType::kBool:
    case ValueType::kInt8:
    case ValueType::kUInt8:
      return 1;
    case ValueType::kInt16:
    case ValueType::kUInt16:
    case ValueType::kFloat16:
    case ValueType::kBFloat16:
      return 2;
    case ValueType::kInt32:
    case ValueType::kUInt32:
    case ValueType::kFloat32:
      return 4;
    case ValueType::kInt64:
    case ValueType::kUInt64:
    case ValueType::kFloat64:
    case ValueType::kComplex64:
      return 8;
    case ValueType::kComplex128:
      return 16;
    case ValueType::kString:
      return sizeof(std::string_view);
  }
  return 0;
}

template <typename T, uint32_t (*convert)(T), typename Visit>
void ForEachAs(const char* values, int64_t count, Visit visit) {
  for (int64_t i = 0; i < count; ++i) visit(i, convert(Load<T>(values, i)));
}

// Calls visit(index, float32 bits) for each value.
template <typename Visit>
void ForEachFloat(ValueType type, const char* values, int64_t count, Visit visit) {
  switch (type) {
    case ValueType::kFloat16:
      return ForEachAs<uint16_t, FromFloat16>(values, count, visit);
    case ValueType::kBFloat16:
      return ForEachAs<uint16_t, FromBFloat16>(values, count, visit);
    case ValueType::kFloat64:
      return ForEachAs<double, FromFloat64>(values, count, visit);
    default:
      return ForEachAs<uint32_t, FromFloat32>(values, count, visit);
  }
}

bool FillCell(std::string_view bytes, Cell& cell) {
  if (bytes.size() > Cell::kCapacity) return false;
  Copy(bytes, cell.bytes);
  cell.size = bytes.size();
  return true;
}

}  // namespace

ListCodec::ListCodec(ValueType type, bool raw, bool has_no_kind)
    : type_(type), value_width_(WidthOf(type)), varints_(VarintPaths().back().codec(type)) {
  if (has_no_kind) {
    form_ = Form::kNoKind;
  } else if (type == ValueType::kString) {
    form_ = Form::kStrings;
    if (raw) value_width_ = 0;
  } else if (raw || type == ValueType::kComplex64 || type == ValueType::kComplex128) {
    form_ = Form::kRaw;
  } else {
    form_ = varints_ != nullptr ? Form::kVarints : Form::kFloats;
  }
}

uint64_t ListCodec::PayloadSize(const Column& column, Range values) const {
  const uint64_t count = values.size();
  if (count > kMaxRecordBytes) return kMaxRecordBytes + 1;
  switch (form_) {
    case Form::kVarints:
      return varints_->size(NumberAt(column, values.begin), count);
    case Form::kFloats:
      return count * sizeof(float);
    case Form::kRaw:
      return count * value_width_;
    case Form::kNoKind:
      return 0;
    case Form::kStrings:
      break;
  }
  uint64_t size = 0;
  for (int64_t i = values.begin; i < values.end && size <= kMaxRecordBytes; ++i) {
    size += FieldSize(column.String(i).size());
  }
  return size;
}

char* ListCodec::WriteFeature(const Column& column, Range values, uint64_t payload_size,
                              char* out) const {
  if (form_ == Form::kNoKind) return out;
  out = WriteHeaders(payload_size, out);
  char* const end = out + payload_size;
  if (form_ == Form::kStrings) {
    for (int64_t i = values.begin; i < values.end; ++i) {
      const std::string_view string = column.String(i);
      if (FieldSize(string.size()) > static_cast<uint64_t>(end - out)) return nullptr;
      out = Copy(string, WriteFieldHeader(kField1, string.size(), out));
    }
    return out == end ? end : nullptr;
  }
  if (form_ == Form::kVarints) {
    for (int64_t i = values.begin; i < values.end; i += kVarintsInAStep) {
      if (out >= end) return nullptr;
      out = varints_->write(NumberAt(column, i), std::min(values.end - i, kVarintsInAStep), out);
    }
    return out == end ? end : nullptr;
  }
  if (PayloadSize(column, values) != payload_size) return nullptr;
  const char* const numbers = NumberAt(column, values.begin);
  if (form_ == Form::kRaw || type_ == ValueType::kFloat32) {
    return Copy({numbers, payload_size}, out);
  }
  if (type_ == ValueType::kFloat64) {
    NarrowToFloat32(numbers, values.size(), out);
    return end;
  }
  ForEachFloat(type_, numbers, values.size(),
               [out](int64_t i, uint32_t bits) { Store(bits, out + i * sizeof(bits)); });
  return end;
}

bool ListCodec::ToCells(const Column& column, Range values, Cell* cells) const {
  if (form_ == Form::kNoKind) return false;
  if (form_ == Form::kVarints) {
    varints_->to_cells(NumberAt(column, values.begin), values.size(), cells);
  } else if (form_ == Form::kFloats) {
    ForEachFloat(type_, NumberAt(column, values.begin), values.size(),
                 [cells](int64_t i, uint32_t bits) {
                   Store(bits, cells[i].bytes);
                   cells[i].size = sizeof(bits);
                 });
  } else if (form_ == Form::kRaw && value_width_ == sizeof(double)) {
    // Exact float64 makes this width common, and a copy of a known size needs no call.
    for (int64_t i = values.begin; i < values.end; ++i, ++cells) {
      Store(Load<uint64_t>(column.values, i), cells->bytes);
      cells->size = sizeof(double);
    }
  } else {
    for (int64_t i = values.begin; i < values.end; ++i) {
      const std::string_view bytes =
          is_string() ? column.String(i) : std::string_view(NumberAt(column, i), value_width_);
      if (!FillCell(bytes, *cells++)) return false;
    }
  }
  return true;
}

}  // namespace tfs
