site_name: eigenfit
site_description: Kernel regression and classification that tunes itself
strict: true
use_directory_urls: false  # so that site/index.html can be read without a server

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another site. Pygments colours the code.
extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

exclude_docs: |
  *.py
  __pycache__/

hooks: [docs/site_pages.py]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # Several parameters often share one entry, which the parser would warn of.
            docstring_options: {warnings: false}
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Fit a model:
      - auto.md
      - Predict from a spreadsheet: spreadsheet.md
      - decisions.md
      - additive.md
      - pricing.md
      - simulators.md
      - series.md
      - maps.md
      - kernel-ridge.md
      - sparse.md
  - Use a model:
      - error-bars.md
      - explain.md
      - guarantees.md
      - serving.md
      - sharing.md
  - Scale up:
      - large-data.md
      - dask.md
      - gpu.md
  - Reference:
      - command.md
      - tables.md
      - model-file.md
      - choosing.md
      - gaussian-processes.md
      - methods.md
      - certificates.md
      - theory.md
      - The papers: papers.md
      - benchmarks.md
      - architecture.md
      - changelog.md
  - API:  # docs/site_pages.py adds a page for each public name.
      - Overview: api.md
