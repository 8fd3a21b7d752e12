// Signals that ask a run to save and stop: SIGINT, SIGPIPE, and those that end a job, such as SIGTERM and SIGHUP.
#pragma once

namespace snug {

// A handler runs on the stack of the thread that it interrupts. oneDNN's sgemm before 3.11.2 keeps its stack pointer in
// a heap buffer, so there a handler overwrites the heap. Call this before any other thread starts. SIGPIPE needs no
// such care, as it comes in the write that causes it.
void give_stop_signals_a_thread();

// Before the first step there is nothing to save. The signals that end a job then exit at once, with the status that
// has a scheduler start the job again. Call this before any library can set a handler.
void exit_on_stop_signals();

// From now on the signals only set a flag. A second SIGINT ends the process without saving.
void note_stop_signals();
bool is_stop_requested();

}  // namespace snug
