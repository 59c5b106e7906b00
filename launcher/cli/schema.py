"""Print the JSON Schema of recipes, of both schemas and with variants, for an editor to complete and check them.

examples:
  pdctl schema > recipe.schema.json      then, in a recipe:  # yaml-language-server: $schema=recipe.schema.json
  pdctl schema --cluster > cluster.schema.json
"""

import argparse
import json

from launcher.cli.output import Output
from launcher.recipe.json_schema import cluster_schema, recipe_schema


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cluster", action="store_true", help="the cluster file's schema instead")


def run(args: argparse.Namespace, out: Output) -> int:
    print(json.dumps(cluster_schema() if args.cluster else recipe_schema(), indent=None if out.as_json else 1))
    return 0
