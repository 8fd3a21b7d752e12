#include "runtime/host_stream.hpp"

namespace snug {

HostStream::HostStream(int64_t capacity, std::function<void(const Task&)> run)
    : run_(std::move(run)), ring_(capacity), thread_([this] { work(); }) {}

HostStream::~HostStream() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

HostStream::Ticket HostStream::submit(const Task& task) {
  wait_for(submitted_ + 1 - std::ssize(ring_));
  const std::lock_guard lock(mutex_);
  ring_[submitted_ % ring_.size()] = task;
  changed_.notify_all();
  return ++submitted_;
}

void HostStream::wait_for(Ticket ticket) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return done_ >= ticket || error_; });
  if (error_) std::rethrow_exception(error_);
}

void HostStream::work() {
  std::unique_lock lock(mutex_);
  while (!error_) {
    changed_.wait(lock, [&] { return done_ < submitted_ || is_closing_; });
    if (done_ == submitted_) return;
    const Task task = ring_[done_ % ring_.size()];
    lock.unlock();
    std::exception_ptr error;
    try {
      run_(task);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    error_ = error;
    ++done_;
    changed_.notify_all();
  }
}

}  // namespace snug
