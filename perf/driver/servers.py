"""The six real servers of `windows`, installed from their registries."""

from .bench import CACHE, tool
from .peers import EVERYTHING, install_each, npm_install, pip_install

_NPM, _PYPI = CACHE / "npm-servers", CACHE / "pypi-servers"
NODE_MODULES = _NPM / "node_modules"
_FROM_NPM = {"everything": ["stdio"], "memory": [], "sequential-thinking": [], "filesystem": ["."]}
_FROM_PYPI = {"time": [], "git": ["--repository", "."]}
_NPM_VERSION, _PYPI_VERSION, _PYTHON_SDK = EVERYTHING, "2026.10.19", "2.4.1"


def install() -> dict[str, list[str]]:
    """Gives each server's command, which is to be run in a project's directory."""
    packages = [f"@modelcontextprotocol/server-{name}@{_NPM_VERSION}" for name in _FROM_NPM]
    wheels = [f"mcp-server-{name}=={_PYPI_VERSION}" for name in _FROM_PYPI]
    install_each(
        {
            _NPM: npm_install(_NPM, packages),
            _PYPI: pip_install(_PYPI, [*wheels, f"mcp=={_PYTHON_SDK}"]),
        }
    )
    return {
        name: [tool("node"), str(NODE_MODULES / ".bin" / f"mcp-server-{name}"), *words]
        for name, words in _FROM_NPM.items()
    } | {
        name: [str(_PYPI / "bin" / f"mcp-server-{name}"), *words]
        for name, words in _FROM_PYPI.items()
    }
