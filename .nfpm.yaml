# The .deb and the .rpm. `make dist` runs nfpm in the directory that contains the tarball's tree.
name: roctap
arch: amd64
version: ${VERSION}
version_schema: none
section: devel
priority: optional
maintainer: The roctap authors
homepage: https://github.com/roctap/roctap
license: MIT
description: |-
  Trace the memory copies of running ROCm programs
  roctap attaches to HIP and HSA with eBPF, without a restart, and writes
  pprof profiles, rocpd databases and Prometheus metrics.
contents:
  - {src: bin/roctap, dst: /usr/bin/roctap}
  - {src: share/man/man1/roctap.1.gz, dst: /usr/share/man/man1/roctap.1.gz}
  - {src: share/bash-completion/completions/roctap, dst: /usr/share/bash-completion/completions/roctap}
  - {src: share/fish/vendor_completions.d/roctap.fish, dst: /usr/share/fish/vendor_completions.d/roctap.fish}
  - {src: share/zsh/site-functions/_roctap, dst: /usr/share/zsh/vendor-completions/_roctap, packager: deb}
  - {src: share/zsh/site-functions/_roctap, dst: /usr/share/zsh/site-functions/_roctap, packager: rpm}
  - {src: share/doc/roctap, dst: /usr/share/doc/roctap, type: tree}
  # Installing it starts nothing.
  - {src: share/doc/roctap/docs/deploy/roctap.service, dst: /usr/lib/systemd/system/roctap.service}
