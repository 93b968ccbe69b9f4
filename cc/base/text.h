#ifndef TFS_CC_BASE_TEXT_H_
#define TFS_CC_BASE_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace tfs {

struct TextSize {
  uint32_t characters = 0;
  uint32_t largest = 0x7F;  // No character has a larger code point.

  // The bytes that each character takes, if all take as many as the largest needs.
  size_t width() const { return largest <= 0xFF ? 1 : largest <= 0xFFFF ? 2 : 4; }
};

// Returns whether the bytes are UTF-8. It is as strict as protobuf: no overlong forms, no
// surrogates, nothing past U+10FFFF.
bool MeasureUtf8(std::string_view bytes, TextSize* size);
bool IsUtf8(std::string_view bytes);

// Writes the code points of text that has been measured, each in `size.width()` bytes.
void DecodeUtf8(std::string_view bytes, const TextSize& size, char* out);

// `bytes` in quotes, for a message. Control codes, and bytes that are not text, are escaped.
std::string Quote(std::string_view bytes);

// A number as messages show it.
std::string NumberText(double value);

}  // namespace tfs

#endif  // TFS_CC_BASE_TEXT_H_
