#ifndef TFS_CC_BASE_ROW_ENDS_H_
#define TFS_CC_BASE_ROW_ENDS_H_

#include <cstddef>
#include <string_view>

namespace tfs {

// Finds where the rows of CSV text end, so that it can be cut between them. It only follows the
// quotes, by DuckDB's rules, and splits no cells.
class RowEnds {
 public:
  // Any but the delimiter may be empty.
  struct Marks {
    std::string_view delimiter, quote, escape, comment;
  };

  // The text begins with a row, and outlives this.
  RowEnds(std::string_view text, const Marks& marks);

  // Returns the offset after the next row's line end, or 0 if no whole row is left. A "\r" at the
  // very end ends no row, since "\n" may follow.
  size_t Next();

  // Whether each quoted cell of the whole rows so far has its quotes at its very edges.
  bool is_regular() const { return is_regular_; }

 private:
  // Searches for one mark, and remembers the place until that has been passed.
  class Finder {
   public:
    Finder(std::string_view text, std::string_view mark) : text_(text), mark_(mark) { Search(0); }
    size_t From(size_t start) { return place_ >= start ? place_ : Search(start); }

   private:
    size_t Search(size_t start);

    const std::string_view text_, mark_;
    size_t place_;
  };

  // Whether a cell of the row that begins at `row` begins at `at`.
  bool BeginsCell(size_t row, size_t at) const;

  // Returns the place after the quote that closes the one before `at`, or npos.
  size_t AfterQuoted(size_t at);

  const std::string_view text_;
  const Marks marks_;
  Finder line_feeds_, returns_, quotes_, escapes_, comments_;
  size_t row_ = 0;
  bool is_regular_ = true;
};

}  // namespace tfs

#endif  // TFS_CC_BASE_ROW_ENDS_H_
