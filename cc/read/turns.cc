#include "cc/read/turns.h"

namespace tfs {

int64_t Turns::ResidueOfLane(int64_t lane) const {
  int64_t residue = 0;
  for (int bit = 0; bit < lane_bits_; ++bit) residue = residue << 1 | (lane >> bit & 1);
  return residue;
}

int64_t Turns::StepAt(int64_t position) const {
  const int64_t step = (position - steps_.start) / steps_.num_workers / steps_.batch_size;
  return std::min(step, steps_.count - 1);
}

Range Turns::PositionsOf(int64_t step) const {
  const int64_t begin = steps_.start + step * steps_.num_workers * steps_.batch_size;
  if (step == steps_.count - 1) return {begin, total_};
  return {begin, begin + steps_.num_workers * steps_.batch_size};
}

std::vector<Range> Turns::RunsOf(int64_t step) const {
  const Range positions = PositionsOf(step);
  const Range own = PartOf(positions.size(), steps_.worker, steps_.num_workers);
  std::vector<Range> runs;
  for (int64_t lane = 0, before = 0; before < own.end; ++lane) {
    const int64_t residue = ResidueOfLane(lane), count = CountWith(residue, positions);
    const Range taken = Overlap({own.begin - before, own.end - before}, {0, count});
    if (taken.size() > 0) {
      const int64_t first = FirstWith(residue, positions);
      runs.push_back({first + taken.begin * num_lanes(), first + taken.end * num_lanes()});
    }
    before += count;
  }
  std::sort(runs.begin(), runs.end(),
            [this](Range a, Range b) { return ResidueOf(a.begin) < ResidueOf(b.begin); });
  return runs;
}

int64_t Turns::CountBefore(int64_t position) const {
  if (position <= steps_.start) return 0;
  if (steps_.num_workers == 1) return position - steps_.start;
  const int64_t step = StepAt(position);
  int64_t count = step * steps_.batch_size;
  for (const Range run : RunsOf(step)) {
    count += CountWith(ResidueOf(run.begin), {run.begin, std::clamp(position, run.begin, run.end)});
  }
  return count;
}

int64_t Turns::PositionAt(int64_t turn) const {
  if (steps_.num_workers == 1) return steps_.start + turn;
  Range left = PositionsOf(std::min(turn / steps_.batch_size, steps_.count - 1));
  while (left.size() > 1) {
    const int64_t middle = left.begin + left.size() / 2;
    (CountBefore(middle) > turn ? left.end : left.begin) = middle;
  }
  return left.begin;
}

std::vector<bool> Turns::ResiduesIn(Range positions) const {
  std::vector<bool> found(num_lanes(), steps_.num_workers == 1);
  if (steps_.num_workers == 1) return found;
  const int64_t first = StepAt(std::max(positions.begin, steps_.start));
  const int64_t last = StepAt(positions.end - 1);
  for (int64_t step = first; step <= last; ++step) {
    // After as many steps as there are lanes, all but the last only repeat what came before.
    if (step == first + num_lanes()) step = last;
    for (const Range run : RunsOf(step)) found[ResidueOf(run.begin)] = true;
  }
  return found;
}

}  // namespace tfs
