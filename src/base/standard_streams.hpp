#pragma once

namespace snug {

// A new file gets the lowest free descriptor, so after `2>&-` the log would land in the first file that snug opens.
// Call this before any is opened. What is then written to a closed stream is dropped, and reading one fails.
void open_closed_standard_streams();

}  // namespace snug
