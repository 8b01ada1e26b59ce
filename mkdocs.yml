site_name: kwikbandit
site_description: Contextual bandits that know what they know
site_dir: out/manual
use_directory_urls: false  # so that the pages open straight from the disk
strict: true
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, src]
exclude_docs: |
  /hooks.py
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # it would come from another site; Pygments colours the code instead
  navigation_depth: 3
extra_css: [docs/style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            docstring_style: google
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            merge_init_into_class: true
            show_bases: false
            separate_signature: true
            line_length: 100
            show_root_heading: true
            show_source: false

# Paths are from the root of the repository: see docs/hooks.py.
nav:
  - Overview: README.md
  - Start:
      - docs/quickstart.md
      - docs/migrating.md
      - docs/personalizer.md
  - Decide:
      - docs/contexts.md
      - docs/catalogues.md
      - docs/policies.md
      - docs/rules.md
      - docs/known.md
      - docs/reasons.md
  - Test before launch:
      - docs/simulation.md
      - docs/logs.md
      - docs/evaluation.md
  - Go live:
      - docs/rollout.md
      - docs/loop.md
      - docs/serving.md
      - docs/console.md
      - docs/deploying.md
      - docs/erasure.md
  - Look up:
      - Python API:
          - docs/reference/bandit.md
          - docs/reference/policies.md
          - docs/reference/offline.md
          - docs/reference/loop.md
          - docs/reference/service.md
          - docs/reference/simulation.md
          - docs/reference/kwik.md
          - docs/reference/experts.md
      - docs/http.md
      - docs/limits.md
      - docs/formats.md
      - CHANGELOG.md
  - Understand and extend:
      - docs/model.md
      - docs/benchmarks.md
      - docs/measurements.md
      - docs/writing-policies.md
      - docs/architecture.md
  - The papers:
      - docs/papers/kwik.md
      - docs/papers/kwik-paper.md
      - docs/papers/experts.md
      - docs/papers/experts-paper.md
