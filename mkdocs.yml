# The manual as a site. `scripts/python site` builds it into build/site.
site_name: Longarm
site_dir: build/site
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
hooks: [scripts/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_if_no_docstring: true
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            inherited_members: [close]
            filters: ["!^_[^_]", "!^__(all|del|exit|aexit|reduce|repr|slots)__$"]
            docstring_style: null
  - mkdoxy:
      save-api: build/doxygen
      projects:
        cpp:
          src-dirs: include/longarm
          full-doc: true
          doxy-cfg:
            FILE_PATTERNS: "*.hpp *.h"
            RECURSIVE: false
            EXCLUDE_SYMBOLS: longarm::detail longarm::detail::* std
            MACRO_EXPANSION: true
            PREDEFINED: LONGARM_API=
            JAVADOC_AUTOBRIEF: true
            AUTOLINK_SUPPORT: false
            QUIET: true
nav:
  - index.md
  - tutorial.md
  - Guides:
      - guides/installing.md
      - guides/files.md
      - guides/buckets.md
      - guides/checkpoints.md
      - guides/trainer.md
      - guides/training-checkpoints.md
      - guides/frameworks.md
      - guides/store.md
      - guides/kv-cache.md
      - guides/fleet.md
      - guides/python.md
      - guides/cpp.md
      - guides/c.md
      - guides/gpu.md
      - guides/tokens.md
      - guides/operating.md
      - guides/deploying.md
      - guides/troubleshooting.md
      - guides/from-verbs.md
      - examples/README.md
  - Reference:
      - Python: reference/python.md
      - C++ classes: cpp/annotated.md
      - C++ functions: cpp/namespacelongarm.md
      - C: cpp/longarm_8h.md
      - reference/command.md
      - reference/configuration.md
      - reference/json.md
      - reference/metrics.md
      - reference/transports.md
      - reference/registries.md
      - reference/failures.md
      - reference/limits.md
      - reference/security.md
      - reference/weights.md
      - reference/buckets.md
      - reference/store.md
      - reference/tested.md
      - CHANGELOG.md
  - performance.md
  - Internals:
      - internals/architecture.md
      - internals/store-consistency.md
      - internals/protocol.md
      - internals/iwarp.md
      - CONTRIBUTING.md
not_in_nav: |
  /cpp/
  /examples/
