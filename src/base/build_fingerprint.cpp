#include "base/build_fingerprint.hpp"

#include <elf.h>

#include <vector>

#include "base/files.hpp"
#include "base/fingerprint.hpp"

namespace snug {

uint64_t fingerprint_of_build() {
  const InputFile file("/proc/self/exe");
  Elf64_Ehdr header{};
  file.read(0, &header, sizeof header);
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  file.read(static_cast<int64_t>(header.e_shoff), sections.data(), std::ssize(sections) * header.e_shentsize);
  const auto content = [&](const Elf64_Shdr& section) {
    return file.read_up_to(static_cast<int64_t>(section.sh_offset), static_cast<int64_t>(section.sh_size));
  };
  const std::string names = content(sections.at(header.e_shstrndx));
  std::string prints;
  for (const Elf64_Shdr& section : sections) {
    const bool is_loaded = section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_ALLOC) != 0;
    if (is_loaded && std::string_view(&names.at(section.sh_name)) != ".commit") {
      prints += format_fingerprint(fingerprint(content(section)));
    }
  }
  return fingerprint(prints);
}

}  // namespace snug
