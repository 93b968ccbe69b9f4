#include "cc/read/order.h"

#include "cc/read/record_set.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "cc/base/random.h"

namespace tfs {
namespace {

using Numbers = std::vector<int64_t>;

// Files that are only described, since an order reads nothing.
struct Layout {
  explicit Layout(uint64_t record_bytes, Compression compression = Compression::kNone,
                  bool indexed = true)
      : record_bytes(record_bytes), compression(compression), indexed(indexed) {}

  // Deals further rows to `width` new files.
  Layout& Add(int64_t count, int64_t width = 1) {
    const int64_t first = rows.size();
    for (int64_t file = 0; file < width; ++file) {
      const size_t before = rows.size();
      for (int64_t row = file; row < count; row += width) rows.push_back(first + row);
      const uint64_t records = rows.size() - before, bytes = records * record_bytes;
      const uint64_t dealt_to = file == 0 && width > 1 ? width : 0;
      files.push_back(
          {"f", compression, records, bytes, 0, bytes, dealt_to, indexed ? "i" : "", {}});
    }
    return *this;
  }

  Status Open() { return RecordSet::Open(files, OpenLocalForReading, {}, &set); }

  void AppendRows(Selection selection, Numbers* out) const {
    Numbers read;
    for (const Range places : selection.places) {
      for (int64_t place = places.begin; place < places.end; ++place)
        read.push_back(rows.at(place));
    }
    if (selection.draw_picks) selection.draw_picks(&selection.picks);
    places_read += read.size();
    if (selection.picks.empty()) out->insert(out->end(), read.begin(), read.end());
    for (const uint32_t pick : selection.picks) out->push_back(read.at(pick));
  }

  Numbers Rows(const OrderOptions& options) const {
    const Order order(*set, options);
    Numbers out;
    for (Range window = {0, 0}; window.end < order.size();) {
      window = order.WindowAt(window.end);
      const Selection selection = order.Select(window);
      EXPECT_EQ(selection.size, window.size());
      AppendRows(selection, &out);
      EXPECT_EQ(static_cast<int64_t>(out.size()), window.end);
    }
    return out;
  }

  uint64_t record_bytes;
  Compression compression;
  bool indexed;
  std::vector<ShardDescription> files;
  Numbers rows;  // The row at each place.
  std::shared_ptr<const RecordSet> set;
  mutable int64_t places_read = 0;
};

void ExpectEveryRowOnce(Layout layout, int64_t num_parts) {
  ASSERT_STREQ(layout.Open().message(), "");
  const size_t total = layout.rows.size();
  for (const bool shuffle : {false, true}) {
    std::vector<bool> seen(total);
    int64_t count = 0;
    for (int64_t part = 0; part < num_parts; ++part) {
      const Numbers rows = layout.Rows({shuffle, total, 3, part, num_parts});
      ASSERT_LE(rows.size() - total / num_parts, 1u);
      for (const int64_t row : rows) {
        if (seen[row] || (!shuffle && row != count)) FAIL() << "row " << row << " at " << count;
        seen[row] = true;
        ++count;
      }
    }
    ASSERT_EQ(static_cast<size_t>(count), total);
  }
}

TEST(Order, AVariantReordersAPartAndKeepsItsRows) {
  for (const uint64_t bytes : {16, 1000, 11000, 200000}) {
    Layout layout(bytes);
    ASSERT_STREQ(layout.Add(30001, 3).Add(5000).Open().message(), "");
    for (const int64_t part : {0, 2}) {
      Numbers plain = layout.Rows({true, 7, 0, part, 3});
      Numbers first = layout.Rows({true, 7, 0, part, 3, 1});
      EXPECT_NE(first, plain);
      EXPECT_NE(first, layout.Rows({true, 7, 0, part, 3, 2}));
      std::sort(plain.begin(), plain.end());
      std::sort(first.begin(), first.end());
      EXPECT_EQ(first, plain);
    }
  }
}

TEST(Order, EveryRowOnceOverAllParts) {
  for (const int64_t total : {0, 1, 2, 7, 8, 9, 17, 64, 65, 255, 1000, 4099}) {
    for (const uint64_t bytes : {16, 1000, 11000, 30000, 200000, 200 << 20}) {
      for (const int64_t parts : {1, 2, 7, 70}) {
        SCOPED_TRACE(Concat(total, " records of ", bytes, " bytes in ", parts, " parts"));
        ExpectEveryRowOnce(Layout(bytes).Add(total / 3).Add(0).Add(total - total / 3), parts);
        ExpectEveryRowOnce(Layout(bytes).Add(total / 2, 5).Add(1).Add(total / 2, 2), parts);
        ExpectEveryRowOnce(Layout(bytes, Compression::kGzip).Add(total, 3), parts);
        ExpectEveryRowOnce(Layout(bytes, Compression::kZlib, false).Add(total), parts);
      }
    }
  }
}

TEST(Order, EveryRowOnceAtEveryNumberOfLeftOverBlocks) {
  // A window has about 256 blocks of two such records.
  for (int64_t total = 1000; total < 1520; ++total) {
    SCOPED_TRACE(total);
    ExpectEveryRowOnce(Layout(30000).Add(total), 1);
  }
}

TEST(Order, SeedAndEpochEachChangeIt) {
  for (const uint64_t bytes : {100, 1 << 20}) {
    Layout layout(bytes);
    ASSERT_TRUE(layout.Add(1000).Open().ok());
    std::set<Numbers> orders = {layout.rows};
    for (uint64_t i = 0; i < 9; ++i) orders.insert(layout.Rows({true, i / 3, i % 3}));
    EXPECT_EQ(orders.size(), 10u);
  }
}

TEST(Order, EveryBatchOfSortedRowsHasMostClasses) {
  Layout layout(1000);
  ASSERT_TRUE(layout.Add(100000).Open().ok());
  const Numbers rows = layout.Rows({true, 1});
  for (size_t first = 0; first + 256 <= rows.size(); first += 256) {
    std::set<int64_t> classes;
    for (size_t i = first; i < first + 256; ++i) classes.insert(rows[i] / 1000);
    // A uniform shuffle gives 92 on average, with a deviation of 2.4.
    ASSERT_GE(classes.size(), 80u) << first;
  }
}

// Checks that step after step, the workers together get the next rows of the epoch.
void ExpectStepsOfTheEpoch(const Layout& layout, bool shuffle, Steps steps) {
  const Numbers epoch = layout.Rows({shuffle, 5, 1});
  const int64_t total = epoch.size(), step_size = steps.batch_size * steps.num_workers;
  steps.count = std::max<int64_t>((total - steps.start) / step_size, 1);
  std::vector<Numbers> found(steps.count);
  for (steps.worker = 0; steps.worker < steps.num_workers; ++steps.worker) {
    const OrderOptions options = {shuffle, 5, 1, 0, 1, 0, steps};
    const Numbers rows = layout.Rows(options);
    for (size_t turn = 0; turn < rows.size(); ++turn) {
      found[std::min<int64_t>(turn / steps.batch_size, steps.count - 1)].push_back(rows[turn]);
    }
    const size_t turn = rows.size() / 3;
    ASSERT_EQ(Order(*layout.set, options).RowAt(turn), rows.at(turn));
  }
  for (int64_t step = 0; step < steps.count; ++step) {
    const auto first = epoch.begin() + steps.start + step * step_size;
    Numbers expected(first, step == steps.count - 1 ? epoch.end() : first + step_size);
    std::sort(expected.begin(), expected.end());
    std::sort(found[step].begin(), found[step].end());
    ASSERT_EQ(found[step], expected) << "step " << step;
  }
}

TEST(Order, AStepIsTheNextRowsOfTheEpoch) {
  for (const uint64_t bytes : {16, 9000, 200000}) {
    Layout layout(bytes);
    ASSERT_TRUE(layout.Add(3001, 3).Add(2000).Open().ok());
    for (const bool shuffle : {false, true}) {
      for (const int64_t workers : {1, 2, 7, 150}) {
        for (const auto [start, batch_size] : {Range{0, 1}, {1234, 10}, {3, 4000}}) {
          SCOPED_TRACE(Concat(bytes, " bytes, ", workers, " workers, batches of ", batch_size));
          ExpectStepsOfTheEpoch(layout, shuffle, {start, batch_size, 0, 0, workers});
        }
      }
    }
  }
}

TEST(Order, AWorkerSelectsLittleMoreThanItsShare) {
  Layout layout(1000);
  ASSERT_TRUE(layout.Add(200000).Open().ok());
  for (const int64_t workers : {2, 5, 8, 24, 64}) {
    for (int64_t worker = 0; worker < workers; ++worker) {
      layout.places_read = 0;
      layout.Rows({true, 1, 0, 0, 1, 0, {77, 31, (200000 - 77) / 31 / workers, worker, workers}});
      ASSERT_LT(layout.places_read * workers, 200000 * 1.75) << worker << " of " << workers;
    }
  }
}

TEST(Order, RowsThatRepeatOrLieFarApart) {
  Layout layout(100);
  ASSERT_TRUE(layout.Add(500, 3).Add(0).Add(500).Open().ok());
  const Numbers wanted = {999, 7, 2, 7, 0, 499, 500, 8, 541, 583, 999};
  Numbers found;
  layout.AppendRows(SelectRows(*layout.set, wanted.data(), wanted.size(), Gaps::kByMean), &found);
  EXPECT_EQ(found, wanted);
}

TEST(Order, TheLargestSetDoesNotOverflow) {
  Layout layout(1024);
  layout.Add(1).files[0].records = int64_t{1} << 46;
  layout.files[0].stream_bytes = int64_t{1} << 56;
  ASSERT_TRUE(layout.Open().ok());
  const Order order(*layout.set, {true, 1, 1, 999999, 1000000});
  int64_t count = 0;
  for (const Range places : order.Select(order.WindowAt(0)).places) {
    ASSERT_TRUE(places.begin >= 0 && places.end <= layout.set->size());
    count += places.size();
  }
  EXPECT_EQ(count, order.usual_window_size());
  ++layout.files[0].records;
  EXPECT_EQ(layout.Open().code(), Code::kInvalidArgument);
}

TEST(RecordSet, ShardsThatCannotHaveBeenDealt) {
  Layout layout(100);
  layout.Add(7, 3);
  std::swap(layout.files[0].records, layout.files[2].records);
  EXPECT_STREQ(layout.Open().message(), "f: its shards cannot have been dealt in turn");
  layout.files[0].dealt_to = UINT64_MAX;
  EXPECT_STREQ(layout.Open().message(), "f: its shards cannot have been dealt in turn");
}

TEST(Random, FirstValueOfSplitMix64) { EXPECT_EQ(Mix(0), 0xE220A8397B1DCDAFu); }

}  // namespace
}  // namespace tfs
