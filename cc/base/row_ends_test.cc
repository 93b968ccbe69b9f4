#include "cc/base/row_ends.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace tfs {
namespace {

using Rows = std::vector<std::string>;

constexpr RowEnds::Marks kUsual = {",", "'", "'", ""};

Rows RowsOf(std::string_view text, const RowEnds::Marks& marks = kUsual) {
  // The sanitizers see a read past a copy of the exact size.
  const std::vector<char> copy(text.begin(), text.end());
  RowEnds ends({copy.data(), copy.size()}, marks);
  Rows rows;
  for (size_t start = 0, end; (end = ends.Next()) != 0; start = end) {
    rows.emplace_back(text.substr(start, end - start));
  }
  return rows;
}

bool IsRegular(std::string_view text) {
  RowEnds ends(text, kUsual);
  while (ends.Next() != 0) continue;
  return ends.is_regular();
}

TEST(RowEnds, EachKindOfLineEnd) {
  EXPECT_EQ(RowsOf("a\nb\r\nc\r\n\nd\re"), (Rows{"a\n", "b\r\n", "c\r\n", "\n", "d\r"}));
}

TEST(RowEnds, ARowThatMayGoOnIsLeft) {
  for (const char* text : {"", "a", "a\r", "'a\n", "'a\n'", "'a''\n"}) {
    EXPECT_EQ(RowsOf(text), Rows{}) << text;
  }
  EXPECT_EQ(RowsOf("'\n\\", {",", "'", "\\", ""}), Rows{});
}

TEST(RowEnds, AQuoteOpensOnlyAtTheStartOfACell) {
  EXPECT_EQ(RowsOf("5' 2,'\n''\n'\nb\n"), (Rows{"5' 2,'\n''\n'\n", "b\n"}));
  EXPECT_EQ(RowsOf("a||'\n'\na|'\n", {"||", "'", "'", ""}), (Rows{"a||'\n'\n", "a|'\n"}));
}

TEST(RowEnds, EscapesAndComments) {
  EXPECT_EQ(RowsOf("'\\'\n'\n#,'\n'#\n'\n", {",", "'", "\\", "#"}),
            (Rows{"'\\'\n'\n", "#,'\n", "'#\n'\n"}));
}

TEST(RowEnds, QuotesAwayFromTheEdgesAreIrregular) {
  EXPECT_TRUE(IsRegular("'a''b',c'd\n'e'f"));
  for (const char* text : {"a, 'b'\n", "'a' ,b\n", "'a'b\n"}) EXPECT_FALSE(IsRegular(text)) << text;
}

}  // namespace
}  // namespace tfs
