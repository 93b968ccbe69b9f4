#ifndef TFS_CC_VIEW_SPLICER_H_
#define TFS_CC_VIEW_SPLICER_H_

#include <string>
#include <vector>

#include "cc/view/segments.h"
#include "cc/view/stored_list.h"
#include "cc/view/view.h"

namespace tfs {

// What the records of a view of segments hold.
struct Recipe {
  std::vector<CutKey> cut;
  std::vector<KeptKey> kept;  // They come from the first segment's row.
  int64_t length = 1;         // The items of each cut key. Fillers make up what the segments leave.
  bool adds_segment_keys = false;  // They are `segment_ids` and `positions`.
};

// A segment, with what has been found in its row.
struct FoundSegment {
  Segment segment;
  StoredList* lists;  // One for each cut key.
  const std::string* kept;
};

// Makes records from the stored bytes of segments. Each thread needs its own.
class Splicer {
 public:
  // Both must outlive it. `counting` is the int32s from 0 to the recipe's length, if it needs
  // them.
  Splicer(const Recipe& recipe, std::string_view counting) : recipe_(recipe), counting_(counting) {}

  static std::string Counting(int64_t end);

  Status Splice(const std::vector<FoundSegment>& segments, Framer& framer);

 private:
  // One entry of the record's map, whose values are `pieces` end to end.
  struct Entry {
    std::string key;
    StoredList::Kind kind;
    bool is_one_field;  // Whether the values share one field, as all but strings do.
    std::vector<std::string_view> pieces;
    std::string made;  // The last piece, of bytes that no record has.

    size_t ValuesSize() const;
    size_t Size() const;
    char* Write(char* out) const;
  };

  Entry& NextEntry(std::string_view key, StoredList::Kind kind, bool is_one_field);
  Status AddValues(size_t key, const std::vector<FoundSegment>& segments, int64_t filler);
  void AddExactValues(size_t key, const std::vector<FoundSegment>& segments, int64_t filler);
  void AddSegmentKeys(const std::vector<FoundSegment>& segments, int64_t filler);

  const Recipe& recipe_;
  const std::string_view counting_;
  std::vector<Entry> entries_;  // The first `num_entries_` are in use, and all keep their memory.
  size_t num_entries_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_VIEW_SPLICER_H_
