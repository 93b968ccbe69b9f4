// Reads any protobuf message field by field. It is slower than the decoder's own loops, but it
// takes every spelling and never looks past the message's end.

#ifndef TFS_CC_EXAMPLE_WIRE_H_
#define TFS_CC_EXAMPLE_WIRE_H_

#include <cstdint>
#include <string_view>

namespace tfs::wire {

enum Type { kVarint, kFixed64, kDelimited, kStartGroup, kEndGroup, kFixed32 };

// Protobuf's limit on nesting.
inline constexpr int kMaxGroupDepth = 100;

struct Field {
  uint64_t number;
  int type;
  std::string_view bytes;

  bool Is(uint64_t wanted, Type wanted_type) const {
    return number == wanted && type == wanted_type;
  }
  bool IsMessage(uint64_t wanted) const { return Is(wanted, kDelimited); }
};

inline bool TakeVarint(std::string_view& bytes, uint64_t* value) {
  *value = 0;
  for (size_t i = 0; i < 10 && i < bytes.size(); ++i) {
    *value |= uint64_t{bytes[i] & 0x7Fu} << 7 * i;
    if ((bytes[i] & 0x80) != 0) continue;
    bytes.remove_prefix(i + 1);
    return true;
  }
  return false;
}

inline bool TakeField(std::string_view& message, Field* field, int depth = 0) {
  uint64_t tag, size = 0;
  if (!TakeVarint(message, &tag) || tag > UINT32_MAX || tag < 8) return false;
  *field = {tag >> 3, static_cast<int>(tag & 7), {}};
  std::string_view rest = message;
  switch (field->type) {
    case kVarint:
      if (!TakeVarint(rest, &size)) return false;
      size = message.size() - rest.size();
      break;
    case kFixed64:
    case kFixed32:
      size = field->type == kFixed64 ? 8 : 4;
      break;
    case kDelimited:
      if (!TakeVarint(message, &size)) return false;
      break;
    case kStartGroup:
      for (Field inner; depth < kMaxGroupDepth && TakeField(message, &inner, depth + 1);) {
        if (inner.type == kEndGroup) return inner.number == field->number;
      }
      return false;
    default:
      return field->type == kEndGroup && depth > 0;
  }
  if (size > message.size()) return false;
  field->bytes = message.substr(0, size);
  message.remove_prefix(size);
  return true;
}

// Calls `visit` for each field, as long as it returns true.
template <typename Visit>
bool ForEachField(std::string_view message, Visit visit) {
  for (Field field; !message.empty();) {
    if (!TakeField(message, &field) || !visit(field)) return false;
  }
  return true;
}

}  // namespace tfs::wire

#endif  // TFS_CC_EXAMPLE_WIRE_H_
