# bdd-mini: ALDI++. tools/adaptation_table.py gives the datasets.
_BASE_: [../short/aldi.yaml, ../parts/bdd_mini.yaml]
ALDI:
  MASK: {PATCH_SIZES: [8]}
