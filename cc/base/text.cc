#include "cc/base/text.h"

#include <algorithm>
#include <cstdio>

#include "cc/base/bytes.h"

namespace tfs {
namespace {

// Most text is mostly ASCII, which is passed over by so many bytes.
constexpr ptrdiff_t kBlock = 16;

// Returns how many of the next kBlock bytes are ASCII before the first that is not.
ptrdiff_t AsciiInBlock(const char* in) {
  constexpr uint64_t kHighBits = 0x8080808080808080;
  const uint64_t first = Load<uint64_t>(in, 0) & kHighBits;
  const uint64_t second = Load<uint64_t>(in, 1) & kHighBits;
  if ((first | second) == 0) return kBlock;
  return first != 0 ? __builtin_ctzll(first) / 8 : 8 + __builtin_ctzll(second) / 8;
}

// Reads one character. Returns where the next begins, or null if it is not UTF-8.
inline const char* ReadCharacter(const char* in, const char* end, uint32_t* point) {
  static constexpr uint32_t kSmallest[] = {0, 0x80, 0x800, 0x10000};
  const uint8_t lead = *in++;
  *point = lead;
  if (lead < 0x80) return in;
  const ptrdiff_t followers = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
  if (lead < 0xC0 || lead >= 0xF8 || followers > end - in) return nullptr;
  *point = lead & (0x3F >> followers);
  for (const char* const last = in + followers; in != last; ++in) {
    if ((*in & 0xC0) != 0x80) return nullptr;
    *point = *point << 6 | (*in & 0x3F);
  }
  const bool is_surrogate = *point >= 0xD800 && *point < 0xE000;
  return *point < kSmallest[followers] || *point > 0x10FFFF || is_surrogate ? nullptr : in;
}

template <typename Unit>
void Decode(const char* in, const char* end, Unit* __restrict out, const Unit* out_end) {
  while (in != end) {
    // A whole block is widened, and what was not ASCII in it is then written over.
    while (out_end - out >= kBlock && static_cast<uint8_t>(*in) < 0x80) {
      for (ptrdiff_t i = 0; i < kBlock; ++i) out[i] = static_cast<uint8_t>(in[i]);
      const ptrdiff_t count = AsciiInBlock(in);
      in += count;
      out += count;
    }
    if (in == end) return;
    uint32_t point;
    in = ReadCharacter(in, end, &point);
    *out++ = point;
  }
}

}  // namespace

bool MeasureUtf8(std::string_view bytes, TextSize* size) {
  uint32_t followers = 0, largest = TextSize().largest;
  for (const char* in = bytes.begin(), *end = bytes.end(); in != end;) {
    while (end - in >= kBlock && AsciiInBlock(in) == kBlock) in += kBlock;
    if (end - in >= kBlock) in += AsciiInBlock(in);
    while (in != end && static_cast<uint8_t>(*in) < 0x80) ++in;
    while (in != end && static_cast<uint8_t>(*in) >= 0x80) {
      uint32_t point;
      const char* const next = ReadCharacter(in, end, &point);
      if (next == nullptr) return false;
      followers += next - in - 1;
      largest = std::max(largest, point);
      in = next;
    }
  }
  *size = {static_cast<uint32_t>(bytes.size() - followers), largest};
  return true;
}

bool IsUtf8(std::string_view bytes) {
  TextSize size;
  return MeasureUtf8(bytes, &size);
}

void DecodeUtf8(std::string_view bytes, const TextSize& size, char* out) {
  const auto decode = [&](auto* units) {
    Decode(bytes.begin(), bytes.end(), units, units + size.characters);
  };
  if (size.width() == 1) {
    decode(reinterpret_cast<uint8_t*>(out));
  } else if (size.width() == 2) {
    decode(reinterpret_cast<uint16_t*>(out));
  } else {
    decode(reinterpret_cast<uint32_t*>(out));
  }
}

std::string Quote(std::string_view bytes) {
  const bool is_text = IsUtf8(bytes);
  std::string quoted = "'";
  for (const uint8_t byte : bytes) {
    if (byte < 0x20 || byte == 0x7F || (byte >= 0x80 && !is_text)) {
      char escape[5];
      std::snprintf(escape, sizeof(escape), "\\x%02x", byte);
      quoted += escape;
    } else {
      quoted += static_cast<char>(byte);
    }
  }
  return quoted + "'";
}

std::string NumberText(double value) {
  char text[32];
  std::snprintf(text, sizeof(text), "%g", value);
  return text;
}

}  // namespace tfs
