// Finds the values of some keys in a record, and cuts stretches out of them without decoding any.

#ifndef TFS_CC_VIEW_STORED_LIST_H_
#define TFS_CC_VIEW_STORED_LIST_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "cc/base/range.h"
#include "cc/base/status.h"

namespace tfs {

// A feature that is cut along its first dimension. That counts its "items".
struct CutKey {
  std::string name;        // The feature's own, which is its key in a view's records.
  std::string stored_key;  // Its key in the base's records.
  bool is_list = false;
  bool is_exact = false;
  int64_t values_per_item = 1;
  int64_t raw_width = 0;  // The bytes of a value, if the encoding is raw.
  // One stored value that fills a row up, or nothing for zeros. A float64 that rounding changes has
  // its exact bytes too.
  std::string filler = {};
  std::string exact_filler = {};
};

// A key that a view's records take over as it is.
struct KeptKey {
  std::string key;
  bool is_list = false;
};

// The values of one key in one record, as they are stored. A feature list's steps are joined.
class StoredList {
 public:
  // These are the numbers of a Feature's fields.
  enum Kind { kNoKind, kBytes, kFloats, kIntegers };

  Kind kind = kNoKind;
  int64_t width = 0;  // The bytes of a value, or 0 if they vary.
  std::string_view values;
  std::string_view exact;  // The same values as float64, if the record has them.

  // Returns -1 if the bytes are no whole values.
  int64_t Count() const;
  // Returns false if there are not so many values. It is quickest for stretches that move forward.
  bool Cut(Range stretch, std::string_view* bytes);
  // Walks over the values once, after which this list and its copies can cut anywhere quickly.
  void Mark();

 private:
  struct Cursor {
    int64_t value = 0;
    size_t byte = 0;
  };

  bool Advance(Cursor* cursor, int64_t to) const;

  std::shared_ptr<const std::vector<Cursor>> marks_;  // At even steps, from the first value on.
  Cursor last_begin_;
  Cursor last_end_;
};

// Each thread needs its own.
class ListFinder {
 public:
  // Both must outlive it.
  ListFinder(const std::vector<CutKey>& cut, const std::vector<KeptKey>& kept);

  // Sets a list for each cut key, and the kept entries of the context and of the feature lists.
  // They point into the record, or into memory that lasts until Clear().
  Status Find(std::string_view record, StoredList* lists, std::string kept[2]);
  void Clear() { copies_.clear(); }

 private:
  static constexpr int kKept = -1;

  bool FindInPlain(std::string_view record, StoredList* lists, std::string kept[2]);
  bool ReadEntry(std::string_view entry, bool is_list, StoredList* lists, std::string* kept);
  bool ReadValues(std::string_view message, bool is_list, bool is_raw, StoredList::Kind* kind,
                  std::string_view* values);

  const std::vector<CutKey>& cut_;
  std::deque<std::string> exact_keys_;
  // For each map, what a key is: kKept, 2 * i for the values of cut key i, or 1 more for its exact.
  std::unordered_map<std::string_view, int> roles_[2];
  std::vector<bool> has_seen_;
  std::deque<std::string> copies_;
};

}  // namespace tfs

#endif  // TFS_CC_VIEW_STORED_LIST_H_
