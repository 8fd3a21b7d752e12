#include "base/standard_streams.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"

namespace snug {

void open_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // Standard input is opened for writing too, so that a closed one does not pass for empty data.
    if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_WRONLY) != stream) {
      bad_input("a standard stream is closed, and /dev/null cannot be opened in its place. Redirect it to a file.");
    }
  }
}

}  // namespace snug
