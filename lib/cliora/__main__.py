import sys

from cliora.cli import main

sys.exit(main())
