#include "cc/read/lookahead.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <thread>

namespace tfs {
namespace {

constexpr int64_t kNumItems = 1000;
constexpr int64_t kBadItem = 777;

class LookaheadTest : public testing::Test {
 protected:
  ~LookaheadTest() override { crew_->Stop(); }

  // Returns the item, or the error's message.
  std::string Get(int64_t number) {
    std::string item;
    const Status status = lookahead_.Get(number, &item);
    return status.ok() ? item : status.message();
  }

  static std::string Expected(int64_t number) {
    if (number < 0 || number >= kNumItems) return "none";
    return number == kBadItem ? "bad" : "item number " + std::to_string(number);
  }

  struct Counts {
    std::atomic<int> by_caller = 0;
    std::atomic<int> by_crew = 0;
  };

  const std::shared_ptr<Counts> counts_ = std::make_shared<Counts>();
  const std::shared_ptr<Crew> crew_ = std::make_shared<Crew>(3);
  Lookahead<std::string> lookahead_{
      {kNumItems, [](int64_t) { return 7; }, 4},
      crew_,
      [counts = counts_, caller = std::this_thread::get_id()](int64_t number, std::string* item) {
        ++(std::this_thread::get_id() == caller ? counts->by_caller : counts->by_crew);
        *item = Expected(number);
        return *item == "none" || *item == "bad" ? InvalidArgument(*item) : Status();
      }};
};

TEST_F(LookaheadTest, TheCrewMakesEachItemOnceForACallerThatGoesInOrder) {
  for (int pass = 1; pass <= 2; ++pass) {
    for (int64_t number = 0; number < kNumItems; ++number) ASSERT_EQ(Get(number), Expected(number));
    EXPECT_EQ(counts_->by_caller, 2 * pass);
    EXPECT_EQ(counts_->by_crew, (kNumItems - 2) * pass);
  }
}

TEST_F(LookaheadTest, NothingIsMadeInVainForACallerThatSkips) {
  for (int64_t number = 1; number < kNumItems; number += 2) {
    ASSERT_EQ(Get(number), Expected(number));
  }
  EXPECT_EQ(counts_->by_crew, 0);
}

TEST_F(LookaheadTest, AnyThreadsMayAskInAnyOrder) {
  std::atomic<int64_t> next = 0;
  std::vector<std::thread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      std::mt19937 random(seed);
      for (int i = 0; i < 3000; ++i) {
        int64_t number = next++ % kNumItems;
        if (random() % 20 == 0) number += static_cast<int>(random() % 200) - 100;
        ASSERT_EQ(Get(number), Expected(number));
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const int64_t number : {INT64_MIN, INT64_MAX}) EXPECT_EQ(Get(number), "none");
}

}  // namespace
}  // namespace tfs
