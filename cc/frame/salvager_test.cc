#include <gtest/gtest.h>

#include "cc/frame/salvager_testing.h"

namespace tfs {
namespace {

using Strings = std::vector<std::string>;

const std::string kNested = "<" + Framed("inner") + Framed("most") + ">";

std::string Flipped(std::string bytes, size_t at) {
  bytes[at] ^= 0x40;
  return bytes;
}

TEST(Salvager, NoBytes) { EXPECT_TRUE(Salvaged("").gaps.empty()); }

TEST(Salvager, EachFlippedByteCostsOneRecord) {
  const std::string middle = Framed("middle");
  for (size_t at = 0; at < middle.size(); ++at) {
    const Salvaged found(Framed("a") + Flipped(middle, at) + Framed("") + Framed("b"));
    EXPECT_EQ(found.records, (Strings{"a", "", "b"}));
    ASSERT_EQ(found.gaps.size(), 1u);
    EXPECT_EQ(found.gaps[0].begin, 17u);
    EXPECT_EQ(found.gaps[0].end, 17 + middle.size());
    EXPECT_EQ(found.gaps[0].records, at < 8 ? -1 : 1);
  }
}

TEST(Salvager, NeighboursThatAreBothDamagedAreCounted) {
  const Salvaged found(Flipped(Framed("a"), 12) + Flipped(Framed("b"), 12) + Framed("c"));
  ASSERT_EQ(found.gaps.size(), 1u);
  EXPECT_EQ(found.gaps[0].records, 2);
}

TEST(Salvager, FramesInsideASoundRecord) {
  EXPECT_EQ(Salvaged("junk" + Framed(kNested)).records, Strings{kNested});
}

TEST(Salvager, FramesInsideARecordWhoseLengthSurvives) {
  for (const size_t at : {size_t{9}, kFrameHeader, kFrameHeader + kNested.size()}) {
    EXPECT_EQ(Salvaged(Flipped(Framed(kNested), at) + Framed("a")).records, Strings{"a"});
    EXPECT_EQ(Salvaged(Framed("a") + Flipped(Framed(kNested), at)).records, Strings{"a"});
  }
}

TEST(Salvager, FramesInsideARecordWhoseLengthIsLost) {
  EXPECT_EQ(Salvaged(Flipped(Framed(kNested), 6)).records, (Strings{"inner", "most"}));
}

TEST(Salvager, FramesInsideARecordThatIsCutShort) {
  EXPECT_EQ(Salvaged(Framed("a") + Framed(kNested).substr(0, 40)).records, Strings{"a"});
}

TEST(Salvager, RecordsThatFollowACut) {
  for (const size_t size : {30, 50, 1 << 20}) {
    const std::string cut = Framed(std::string(size, 'x')).substr(0, 20);
    EXPECT_EQ(Salvaged(cut + Framed("a") + Framed("b") + Framed("c")).records,
              (Strings{"a", "b", "c"}));
  }
}

TEST(Salvager, RecordsLargerThanAPieceAroundAHole) {
  const std::string large(700 << 10, 'x');
  EXPECT_EQ(Salvaged(Framed(large) + std::string(1 << 20, '\0') + Framed(large)).records,
            (Strings{large, large}));
}

TEST(Salvager, HeadersThatOverlapTakeLinearTime) {
  const std::string header = Framed(std::string(1 << 20, 'x')).substr(0, kFrameHeader);
  std::string file;
  while (file.size() < 4 << 20) file += header;
  EXPECT_LT(Salvaged(file).bytes_read, 20 * file.size());
}

}  // namespace
}  // namespace tfs
