#include "cc/base/text.h"

#include <gtest/gtest.h>

#include <string>

namespace tfs {
namespace {

template <typename String>
void ExpectDecodes(const std::string& bytes, const String& characters) {
  TextSize size;
  ASSERT_TRUE(MeasureUtf8(bytes, &size));
  ASSERT_EQ(size.characters, characters.size());
  ASSERT_EQ(size.width(), sizeof(characters[0]));
  String decoded(characters.size(), 0);
  DecodeUtf8(bytes, size, reinterpret_cast<char*>(decoded.data()));
  EXPECT_EQ(decoded, characters);
}

TEST(Text, EachWidthAtEveryPlaceInABlock) {
  for (size_t before = 0; before < 40; ++before) {
    for (const size_t after : {0, 1, 15, 16, 17, 40}) {
      const auto between = [&](auto text) {
        return text.insert(0, before, 'a').append(after, 'z');
      };
      ExpectDecodes(between(std::string("~")), between(std::string("~")));
      ExpectDecodes(between(std::string("\u00e9\u00ff")), between(std::string("\xe9\xff")));
      ExpectDecodes(between(std::string("\u0100\u20ac")), between(std::u16string(u"\u0100\u20ac")));
      ExpectDecodes(between(std::string("\U0001f600")), between(std::u32string(U"\U0001f600")));
    }
  }
}

TEST(Text, CutOverlongSurrogateAndTooLarge) {
  for (const char* bad : {"\x80", "\xc3", "\xc3z", "\xe2\x82", "\xc0\xaf", "\xe0\x9f\xbf",
                          "\xed\xa0\x80", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80"}) {
    for (size_t before = 0; before < 40; ++before) {
      EXPECT_FALSE(IsUtf8(std::string(before, 'a') + bad));
      EXPECT_FALSE(IsUtf8(std::string(before, 'a') + bad + std::string(20, 'z')));
    }
  }
}

}  // namespace
}  // namespace tfs
