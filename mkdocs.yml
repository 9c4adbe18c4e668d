site_name: xscan
strict: true
theme: readthedocs
exclude_docs: __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Guides:
      - scans.md
      - groups.md
      - operators.md
      - layers.md
      - ssd.md
      - delta-rule.md
      - torch-and-jax.md
      - drop-ins.md
      - large-data.md
      - migrating.md
  - Reference:
      - api.md
      - support.md
      - contract.md
      - command-line.md
      - performance.md
  - Inside:
      - architecture.md
      - ssd-algorithm.md
      - delta-rule-algorithm.md
      - writing-a-backend.md
