#include "tests/train/hostile_device.hpp"

#include <mutex>

#include "runtime/cpu_device.hpp"
#include "tests/support/dice.hpp"

namespace snug::test {
namespace {

class HostileDevice final : public Device {
 public:
  explicit HostileDevice(uint64_t seed) : dice_(seed) {
    for (Queue& queue : queues_) queue.eagerness = std::array{0, 0, 5, 100}[dice_.between(0, 3)];
  }

  const DeviceInfo& info() const override { return cpu_->info(); }
  Memory allocate(Space space, int64_t bytes) override { return cpu_->allocate(space, bytes); }

  void join(const World& world) override { cpu_->join(world); }

  void run(Stream stream, const Op& op, const Addresses& at) override {
    const std::lock_guard lock(mutex_);
    queue_of(stream).work.emplace_back([this, stream, op, at] { cpu_->run(stream, op, at); });
    for (Queue& queue : queues_) {
      if (dice_.between(1, 100) <= queue.eagerness) reach({&queue, queue.work.size()});
    }
  }

  void reserve_events(int count) override { events_.assign(count, {queues_.data(), 0}); }

  void signal(Stream stream, int event) override {
    const std::lock_guard lock(mutex_);
    events_.at(event) = {&queue_of(stream), queue_of(stream).work.size()};
  }

  void wait(Stream stream, int event) override {
    const std::lock_guard lock(mutex_);
    queue_of(stream).work.emplace_back([mark = events_.at(event)] { reach(mark); });
  }

  void wait_on_host(int event) override {
    const std::lock_guard lock(mutex_);
    reach(events_.at(event));
  }

  void synchronize() override {
    const std::lock_guard lock(mutex_);
    for (Queue& queue : queues_) reach({&queue, queue.work.size()});
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    synchronize();
    cpu_->copy(to, from, bytes);
  }

  void fill(void* to, std::byte value, int64_t bytes) override {
    synchronize();
    cpu_->fill(to, value, bytes);
  }

 private:
  struct Queue {
    std::vector<std::function<void()>> work;
    size_t done = 0;
    int eagerness = 0;  // the chance in a hundred that it catches up whenever any stream is given an op
  };
  struct Mark {
    Queue* queue;
    size_t count;
  };

  Queue& queue_of(Stream stream) { return queues_.at(static_cast<size_t>(stream)); }

  static void reach(const Mark& mark) {
    while (mark.queue->done < mark.count) mark.queue->work[mark.queue->done++]();
  }

  std::unique_ptr<Device> cpu_ = open_cpu(1);
  Dice dice_;
  std::mutex mutex_;
  std::array<Queue, 3> queues_;
  std::vector<Mark> events_;
};

}  // namespace

std::unique_ptr<Device> open_hostile_cpu(uint64_t seed) { return std::make_unique<HostileDevice>(seed); }

}  // namespace snug::test
