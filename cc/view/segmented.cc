#include "cc/view/segmented.h"

#include <numeric>

#include "cc/frame/crc32c.h"
#include "cc/read/weigh.h"
#include "cc/view/base_rows.h"

namespace tfs {
namespace {

// So much of the base is held at a time, however little of it the rows take.
constexpr uint64_t kHeldBytes = 8 << 20;
// Crops need each row only once. Where small reads are cheap, the rows then stay in the cache.
constexpr uint64_t kCachedBytes = 256 << 10;
constexpr int64_t kSampledRows = 8;
// Windows that overlap much are far larger than their row. A shuffle then takes only a part of them
// at a time, since it would otherwise have room for few rows.
constexpr double kMostGrowth = 4;

class LengthSink : public RecordSink {
 public:
  LengthSink(const std::vector<CutKey>& keys, int32_t* lengths)
      : keys_(keys), finder_(keys, no_keys_), lists_(keys.size()), next_(lengths) {}

  Status Add(const std::string_view* records, size_t count, size_t* refused) override {
    for (*refused = 0; *refused < count; ++*refused) {
      TFS_RETURN_IF_ERROR(Measure(records[*refused], next_++));
    }
    return {};
  }
  bool keeps_views() const override { return false; }

 private:
  Status Measure(std::string_view record, int32_t* length) {
    std::string kept[2];
    finder_.Clear();
    TFS_RETURN_IF_ERROR(finder_.Find(record, lists_.data(), kept));
    for (size_t i = 0; i < keys_.size(); ++i) {
      const int64_t values = lists_[i].Count(), items = values / keys_[i].values_per_item;
      if (values < 0 || values % keys_[i].values_per_item != 0) {
        return InvalidArgument("the values of feature '", keys_[i].name, "' do not fit its shape");
      }
      if (i > 0 && items != *length) {
        return InvalidArgument("feature '", keys_[0].name, "' has the length ", *length, ", but '",
                               keys_[i].name, "' has ", items);
      }
      *length = items;
    }
    return {};
  }

  const std::vector<CutKey>& keys_;
  const std::vector<KeptKey> no_keys_;
  ListFinder finder_;
  std::vector<StoredList> lists_;
  int32_t* next_;
};

class SegmentedView : public View {
 public:
  SegmentedView(SharedRecords base, Recipe recipe, std::unique_ptr<Segmenter> segmenter)
      : base_(std::move(base)),
        recipe_(std::move(recipe)),
        segmenter_(std::move(segmenter)),
        counting_(Splicer::Counting(recipe_.adds_segment_keys ? recipe_.length : 0)) {
    size_ = segmenter_->size();
    is_remote_ = base_->is_remote();
    repeats_vary_ = recipe_.cut.empty() && base_->repeats_vary();
  }

  // The order of a shuffle follows from these sizes, so they depend only on the data.
  Status EstimateSizes() {
    const int64_t samples = std::min(kSampledRows, size_);
    uint64_t bytes = 0;
    Buffer memory;
    for (int64_t i = 0; i < samples; ++i) {
      const int64_t row = size_ * (2 * i + 1) / (2 * samples);
      const char* frame;
      TFS_RETURN_IF_ERROR(Read({row, row + 1}, &memory, &frame));
      bytes += FrameSize(frame);
    }
    record_bytes_ = samples == 0 ? kFrameOverhead : bytes / samples;
    const double base_bytes = std::max<double>(base_->size(), 1) * base_->record_bytes();
    const double own_growth = size_ / base_bytes * record_bytes_;
    const double growth = std::min(own_growth, kMostGrowth);
    crop_growth_ = base_->crop_growth();
    if (segmenter_->makes_crops() && !recipe_.cut.empty()) {
      crop_growth_ = std::max(crop_growth_, 1.0) * own_growth;
    }
    restart_bytes_ = std::max<double>({static_cast<double>(ScaledRestartBytes(*base_, growth)),
                                       growth * base_->record_bytes(),
                                       segmenter_->RowsThatShareReads() * record_bytes_});
    return {};
  }

  // The keys that are cut have one length in every row. With none, each row is one of the base.
  Weight Weigh(Range places) const override {
    if (recipe_.cut.empty()) return WeighCopies(*base_, places);
    return Weight::Of(places.size(), record_bytes_);
  }

  Weight WeighRows(const Rows& rows) const override {
    if (recipe_.cut.empty()) return WeighGathered(*base_, rows);
    return Weight::Of(rows.size(), record_bytes_);
  }

  int64_t StandIn(int64_t row, uint64_t key) const override {
    return repeats_vary_ ? base_->StandIn(row, key) : row;
  }

  // It works in rising order, in which neighbours share their reads, and cuts move forward.
  Status Make(const Rows& rows, Framer& framer) const override {
    if (std::is_sorted(rows.begin(), rows.end())) return MakeSorted(rows, framer);
    std::vector<size_t> numbers(rows.size());
    std::iota(numbers.begin(), numbers.end(), 0);
    std::sort(numbers.begin(), numbers.end(),
              [&](size_t a, size_t b) { return rows[a] < rows[b]; });
    Rows sorted;
    for (const size_t number : numbers) sorted.push_back(rows[number]);
    TFS_RETURN_IF_ERROR(MakeSorted(sorted, framer));
    framer.Reorder(numbers);
    return {};
  }

  Status Blame(int64_t place, const Status& status) const override {
    std::vector<Segment> segments;
    segmenter_->AppendSegments(place, &segments);
    const std::string doubt = segments.size() > 1 ? "it, or one that is packed with it: " : "";
    return base_->Blame(base_->PlaceOf(segments[0].row),
                        Status(status.code(), doubt + status.message()));
  }

 private:
  // What some rows of the view are made from.
  struct Makings {
    std::vector<Segment> segments;
    std::vector<size_t> ends;   // In `segments`, for each row of the view.
    std::vector<int64_t> rows;  // Of the base, in order.
    Weight weight;
  };

  // The memory of the base's rows.
  struct Held {
    HeldWindows windows;
    std::deque<Buffer> made;
    std::vector<std::shared_ptr<const LongRows::Row>> long_rows;
  };

  Status MakeSorted(const Rows& own, Framer& framer) const {
    Pass pass(base_, {}, false);
    FindingSink sink(recipe_);
    Splicer splicer(recipe_, counting_);
    for (Range left = {0, static_cast<int64_t>(own.size())}; left.size() > 0;) {
      const Makings makings = MakingsOf(own, left);
      TFS_RETURN_IF_ERROR(MakeSome(makings, &own[left.begin], pass, sink, splicer, framer));
      left.begin += makings.ends.size();
    }
    return {};
  }

  // Takes as many of the first of these `numbers` in `own` as can be held at once.
  Makings MakingsOf(const Rows& own, Range numbers) const {
    const bool stays_in_cache = segmenter_->makes_crops() && base_->restart_bytes() == 0 &&
                                base_->widest_deal() == 1 && !is_remote_;
    const size_t most_rows =
        1 + (stays_in_cache ? kCachedBytes : kHeldBytes) / base_->record_bytes();
    Makings makings;
    auto& [segments, ends, rows, weight] = makings;
    for (int64_t number = numbers.begin; number < numbers.end; ++number) {
      const size_t first = segments.size();
      segmenter_->AppendSegments(own[number], &segments);
      // Stopping within a row of the base would have it read twice.
      if (rows.size() >= most_rows && segments.back().row != rows.back()) break;
      ends.push_back(segments.size());
      for (size_t i = first; i < segments.size(); ++i) {
        if (rows.empty() || rows.back() != segments[i].row) rows.push_back(segments[i].row);
      }
    }
    std::sort(rows.begin(), rows.end());
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    weight = WeighGathered(*base_, rows);
    const int64_t count = ends.size();
    if (count == 1 || weight.Fits(2 * kHeldBytes)) return makings;
    return MakingsOf(own, {numbers.begin, numbers.begin + count / 2});
  }

  // Gives the sink some rows of the base, and keeps their memory in `held`.
  Status Find(Rows rows, Pass& pass, FindingSink& sink, Held* held) const {
    const auto* const view = dynamic_cast<const View*>(base_.get());
    if (view == nullptr) return pass.ReadRows(rows.data(), rows.size(), sink, &held->windows);
    std::vector<const char*> frames(rows.size());
    TFS_RETURN_IF_ERROR(view->ReadRows(rows, &held->made.emplace_back(), frames.data()));
    for (size_t i = 0, refused = 0; i < rows.size(); ++i) {
      const std::string_view record(frames[i] + kFrameHeader,
                                    FrameSize(frames[i]) - kFrameOverhead);
      if (const Status status = sink.Add(&record, 1, &refused); !status.ok()) {
        return view->Blame(rows[i], status);
      }
    }
    return {};
  }

  // Makes the rows from `own` on that these are the makings of. It reads each base row once.
  Status MakeSome(const Makings& makings, const int64_t* own, Pass& pass, FindingSink& sink,
                  Splicer& splicer, Framer& framer) const {
    const auto& [segments, ends, rows, weight] = makings;
    Held held;
    sink.Start(rows.size());
    size_t done = 0;
    for (size_t i = 0; weight.largest > kHeldBytes && !recipe_.cut.empty() && i < rows.size();
         ++i) {
      const double bytes = WeighCopies(*base_, {rows[i], rows[i] + 1}).own;
      if (bytes <= kHeldBytes) continue;
      TFS_RETURN_IF_ERROR(Find({rows.begin() + done, rows.begin() + i}, pass, sink, &held));
      TFS_RETURN_IF_ERROR(long_rows_.Get(rows[i], bytes, &held.long_rows.emplace_back()));
      sink.Borrow(held.long_rows.back()->found);
      done = i + 1;
    }
    TFS_RETURN_IF_ERROR(Find({rows.begin() + done, rows.end()}, pass, sink, &held));

    std::vector<FoundSegment> found;
    size_t next = 0;
    for (const size_t end : ends) {
      for (found.clear(); next < end; ++next) {
        const auto row = std::lower_bound(rows.begin(), rows.end(), segments[next].row);
        found.push_back(sink.With(segments[next], row - rows.begin()));
      }
      if (const Status status = splicer.Splice(found, framer); !status.ok()) {
        return Blame(*own, status);
      }
      ++own;
    }
    return {};
  }

  const SharedRecords base_;
  const Recipe recipe_;
  const std::unique_ptr<Segmenter> segmenter_;
  const std::string counting_;
  mutable LongRows long_rows_{base_, recipe_};
};

}  // namespace

Status MeasureLengths(const SharedRecords& base, const std::vector<CutKey>& keys, Range rows,
                      int32_t* lengths) {
  LengthSink sink(keys, lengths);
  return Pass(base, {}, false).Read(rows, sink, nullptr);
}

Status Segmented(SharedRecords base, Recipe recipe, std::unique_ptr<Segmenter> segmenter,
                 SharedRecords* view) {
  if (segmenter->size() > kMaxViewRows) {
    return InvalidArgument("the view would have ", segmenter->size(), " rows, which is too many");
  }
  auto made =
      std::make_shared<SegmentedView>(std::move(base), std::move(recipe), std::move(segmenter));
  TFS_RETURN_IF_ERROR(made->EstimateSizes());
  *view = std::move(made);
  return {};
}

}  // namespace tfs
