#include "cc/base/text.h"

#include <cstdint>
#include <cstdio>

namespace tfs {

bool IsUtf8(std::string_view bytes) {
  static constexpr uint32_t kSmallest[] = {0, 0x80, 0x800, 0x10000};
  for (size_t i = 0; i < bytes.size();) {
    const uint8_t lead = bytes[i++];
    if (lead < 0x80) continue;
    if (lead < 0xC0 || lead >= 0xF8) return false;
    const size_t followers = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    if (followers > bytes.size() - i) return false;
    uint32_t point = lead & (0x3F >> followers);
    for (const uint8_t byte : bytes.substr(i, followers)) {
      if ((byte & 0xC0) != 0x80) return false;
      point = point << 6 | (byte & 0x3F);
    }
    i += followers;
    if (point < kSmallest[followers] || point > 0x10FFFF || (point >= 0xD800 && point < 0xE000)) {
      return false;
    }
  }
  return true;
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
