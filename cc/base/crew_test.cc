#include "cc/base/crew.h"

#include <gtest/gtest.h>

#include <vector>

namespace tfs {
namespace {

TEST(Crew, EachJobGivesItsOwnStatus) {
  const auto crew = std::make_shared<Crew>(3);
  std::vector<std::future<Status>> results;
  for (int i = 0; i < 50; ++i) {
    results.push_back(crew->Run([i] { return InvalidArgument(i); }, i % 2 == 0));
  }
  for (int i = 0; i < 50; ++i) EXPECT_EQ(results[i].get().message(), std::to_string(i));
  const auto out_of_memory = []() -> Status { throw std::bad_alloc(); };
  EXPECT_EQ(crew->Run(out_of_memory, false).get().code(), Code::kResourceExhausted);
  crew->Stop();
}

TEST(Crew, AStuckJobDoesNotHoldUpTheStopAndThenTouchesNothing) {
  const auto crew = std::make_shared<Crew>(1);
  std::promise<void> begun, released;
  auto memory = std::make_unique<int>();
  const auto job = [&, target = memory.get(), release = released.get_future().share()] {
    begun.set_value();
    release.wait();
    return crew->UnlessStopped([&] {
      *target = 1;
      return Status();
    });
  };
  std::future<Status> result = crew->Run(job, false);
  begun.get_future().wait();
  crew->Stop();
  memory.reset();
  released.set_value();
  EXPECT_EQ(result.get().code(), Code::kCancelled);
}

}  // namespace
}  // namespace tfs
