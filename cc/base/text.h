#ifndef TFS_CC_BASE_TEXT_H_
#define TFS_CC_BASE_TEXT_H_

#include <string>
#include <string_view>

namespace tfs {

// As strict as protobuf: no overlong forms, no surrogates, nothing past U+10FFFF.
bool IsUtf8(std::string_view bytes);

// `bytes` in quotes, for a message. Control codes, and bytes that are not text, are escaped.
std::string Quote(std::string_view bytes);

// A number as messages show it.
std::string NumberText(double value);

}  // namespace tfs

#endif  // TFS_CC_BASE_TEXT_H_
