//! One row for each client.

use super::columns::Container::{Bare, Mixed, Own};
use super::columns::Dialect;
use super::columns::Directory::{Plugin, Project};
use super::columns::Key::{
    Adjusts, Confines, HeadersHelper, Is, Login, OAuth, OnlyTools, Timeout, Unenforced,
};
use super::columns::Place::{Added, Bundled, Managed, Rules};
use super::columns::Remote::{Connect, Url};
use super::columns::Restriction::*;
use super::columns::{Client, Emit, Place, SERVER_COMMAND, Secrets, ToolLists};
use crate::config::expand::Syntax;

const USUAL: Client = Client {
    name: "",
    user_files: &[],
    project_files: &[],
    places: &[],
    joins_entries: false,
    sandbox_variable: None,
    signs: &[],
    containers: &[Own("mcpServers")],
    keys: &[],
    timeout_unit: None,
    syntax: Syntax::File,
    variables: &[],
    plugin: None,
    inputs: &[],
    restrictions: &[],
    emit: None,
};

// An administrator's rules for Copilot hold in VS Code and in its command line alike.
const COPILOT_LINUX_RULES: Place =
    Rules("/etc/github-copilot/managed-settings.json", SERVER_COMMAND);
const COPILOT_MACOS_RULES: Place =
    Rules("/Library/Application Support/GitHubCopilot/managed-settings.json", SERVER_COMMAND);
const COPILOT_DEVICE_PROFILE: Place =
    Rules("/Library/Managed Preferences/com.github.copilot.plist", SERVER_COMMAND);
const COPILOT_USER_PROFILE: Place =
    Rules("/Library/Managed Preferences/*/com.github.copilot.plist", SERVER_COMMAND);

const EMIT: Emit = Emit {
    is_toml: false,
    needs_slugs: false,
    http: Url("url", Some("http")),
    sse: Url("url", Some("sse")),
    secrets: Secrets::Reference("${"),
    tools: ToolLists::None,
    kept: &[],
    asks: &[],
};

pub static CLIENTS: &[Client] = &[
    Client {
        name: "claude-desktop",
        user_files: &["Claude/claude_desktop_config.json"],
        emit: Some(Emit { http: Connect, sse: Connect, secrets: Secrets::Placeholders, ..EMIT }),
        places: &[Added("$CONFIG/Claude/claude_desktop_config.json")],
        ..USUAL
    },
    Client {
        name: "claude-code",
        user_files: &[
            ".claude.json",
            ".claude/plugins/**",
            "etc/claude-code/*",
            "Application Support/ClaudeCode/*",
        ],
        project_files: &[".mcp.json", ".claude/*", ".claude-plugin/*"],
        containers: &[Own("mcpServers"), Bare],
        keys: &[("oauth", OAuth), ("headersHelper", HeadersHelper(Dialect::ClaudeCode))],
        timeout_unit: Some("ms"),
        inputs: &["userConfig"],
        variables: &[("CLAUDE_PROJECT_DIR", Project), ("CLAUDE_PLUGIN_ROOT", Plugin)],
        plugin: Some((".claude-plugin", "CLAUDE_PLUGIN_ROOT")),
        restrictions: &[
            ("allowedMcpServers", OnlyServers),
            ("deniedMcpServers", NotServers),
            ("disabledMcpServers", NotServers),
            ("disabledMcpjsonServers", NotOthersServers),
            ("permissions/deny", NotTools(&["mcp__{}__"])),
            ("permissions/ask", AskTools(&["mcp__{}__"])),
        ],
        emit: Some(Emit { kept: &["timeout"], ..EMIT }),
        places: &[
            Added("~/.claude.json"),
            Added("$CLAUDE_CONFIG_DIR/.claude.json"),
            Added("~/.mcp.json"),
            Added(".mcp.json"),
            Bundled("~/.claude/plugins/cache/*/*/*/.mcp.json"),
            Managed("/etc/claude-code/managed-mcp.json"),
            Managed("/Library/Application Support/ClaudeCode/managed-mcp.json"),
            Rules("~/.claude/*settings.json", SERVER_COMMAND),
            Rules("$CLAUDE_CONFIG_DIR/*settings.json", SERVER_COMMAND),
            Rules(".claude/settings.json", SERVER_COMMAND),
            Rules(".claude/settings.local.json", SERVER_COMMAND),
            Rules("/etc/claude-code/managed-settings.json", SERVER_COMMAND),
            Rules("/etc/claude-code/managed-settings.d/*.json", SERVER_COMMAND),
            Rules("/Library/Application Support/ClaudeCode/managed-settings.json", SERVER_COMMAND),
            Rules(
                "/Library/Application Support/ClaudeCode/managed-settings.d/*.json",
                SERVER_COMMAND,
            ),
            Rules("/Library/Managed Preferences/com.anthropic.claudecode.plist", SERVER_COMMAND),
            Rules("/Library/Managed Preferences/*/com.anthropic.claudecode.plist", SERVER_COMMAND),
        ],
        ..USUAL
    },
    Client {
        name: "cursor",
        project_files: &[".cursor/*"],
        keys: &[("auth", OAuth)],
        emit: Some(Emit {
            http: Url("url", None),
            sse: Url("url", None),
            secrets: Secrets::Reference("${env:"),
            ..EMIT
        }),
        places: &[Added("~/.cursor/mcp.json"), Added(".cursor/mcp.json")],
        ..USUAL
    },
    Client {
        name: "vscode",
        user_files: &["User/mcp.json", "User/settings.json", "User/profiles/**"],
        project_files: &[".vscode/*"],
        containers: &[
            Own("servers"),
            Own("mcp/servers"),
            Own("mcp.servers"),
            Own("settings/mcp/servers"),
        ],
        keys: &[("sandboxEnabled", Confines), ("sandbox", Confines)],
        inputs: &["inputs", "mcp/inputs", "mcp.inputs", "settings/mcp/inputs"],
        emit: Some(Emit { secrets: Secrets::Inputs, ..EMIT }),
        places: &[
            Added("$VSCODE/mcp.json"),
            Added("$VSCODE/settings.json"),
            Added("$VSCODE/profiles/*/mcp.json"),
            Added(".vscode/mcp.json"),
            Added(".vscode/settings.json"),
            Added("*.code-workspace"),
            COPILOT_LINUX_RULES,
            COPILOT_MACOS_RULES,
            COPILOT_DEVICE_PROFILE,
            COPILOT_USER_PROFILE,
        ],
        ..USUAL
    },
    Client {
        name: "codex",
        user_files: &["$CODEX_HOME/*"],
        project_files: &[".codex/*"],
        joins_entries: true,
        signs: &["mcp_servers"],
        containers: &[Own("mcp_servers")],
        keys: &[
            ("http_headers", Is("headers")),
            ("enabled_tools", Is("allow-tools")),
            ("disabled_tools", Is("deny-tools")),
            ("tool_timeout_sec", Timeout("s")),
            ("http_headers_helper", HeadersHelper(Dialect::Codex)),
            ("scopes", OAuth),
            ("oauth_resource", OAuth),
            ("environment_id", Unenforced("another machine")),
            ("experimental_environment", Unenforced("another machine")),
        ],
        emit: Some(Emit {
            is_toml: true,
            needs_slugs: true,
            http: Url("url", None),
            sse: Connect,
            secrets: Secrets::Named,
            tools: ToolLists::Keys("enabled_tools", "disabled_tools"),
            kept: &["default_tools_approval_mode", "tools", "omit_tools_from", "tool_timeout_sec"],
            asks: &["prompt", "writes"],
        }),
        places: &[
            Added("~/.codex/config.toml"),
            Added("$CODEX_HOME/config.toml"),
            Added(".codex/config.toml"),
            Managed("/etc/codex/*config.toml"),
            Rules("/etc/codex/requirements.toml", "mcp_servers"),
            Rules("~/.codex/cloud-config-bundle-cache.json", "mcp_servers"),
            Rules("$CODEX_HOME/cloud-config-bundle-cache.json", "mcp_servers"),
            Rules("/Library/Managed Preferences/com.openai.codex.plist", "requirements_toml"),
            Rules("/Library/Managed Preferences/*/com.openai.codex.plist", "requirements_toml"),
        ],
        ..USUAL
    },
    Client {
        name: "gemini",
        user_files: &[".gemini/extensions/**"],
        project_files: &[".gemini/*", ".qwen/*", "gemini-extension.json"],
        signs: &["mcpServers/*/httpUrl", "mcp/allowed", "mcp/excluded"],
        keys: &[
            ("httpUrl", Is("url")),
            ("includeTools", Is("allow-tools")),
            ("excludeTools", Is("deny-tools")),
            ("authProviderType", Login),
        ],
        timeout_unit: Some("ms"),
        syntax: Syntax::BareDollar,
        variables: &[("workspacePath", Project), ("extensionPath", Plugin)],
        restrictions: &[
            ("mcp/allowed", OnlyServers),
            ("mcp/excluded", NotServers),
            ("allowMCPServers", OnlyServers),
            ("excludeMCPServers", NotServers),
            ("tools/exclude", NotTools(&["mcp_{}_", "{}__", ""])),
            ("excludeTools", NotTools(&["mcp_{}_", "{}__", ""])),
            ("tools/sandbox", Sandbox),
            ("tools/sandbox/enabled", Sandbox),
            ("sandbox", Sandbox),
        ],
        emit: Some(Emit {
            http: Url("httpUrl", None),
            tools: ToolLists::Keys("includeTools", "excludeTools"),
            kept: &["timeout"],
            ..EMIT
        }),
        places: &[
            Added("~/.gemini/settings.json"),
            Added("$GEMINI_CLI_HOME/.gemini/settings.json"),
            Added("~/.qwen/settings.json"),
            Added(".gemini/settings.json"),
            Added(".qwen/settings.json"),
            Bundled("~/.gemini/extensions/*/gemini-extension.json"),
            Managed("/etc/gemini-cli/*.json"),
            Managed("/Library/Application Support/GeminiCli/*.json"),
            Managed("$GEMINI_CLI_SYSTEM_SETTINGS_PATH"),
        ],
        sandbox_variable: Some("GEMINI_SANDBOX"),
        ..USUAL
    },
    Client {
        name: "opencode",
        user_files: &[".config/opencode/*", "$XDG_CONFIG_HOME/opencode/*"],
        project_files: &["opencode.json", "opencode.jsonc", ".opencode/*"],
        signs: &["mcp/*/type", "mcp/servers/*/environment"],
        containers: &[Mixed("mcp"), Own("mcp/servers")],
        keys: &[("environment", Is("env")), ("timeout/execution", Timeout("ms"))],
        timeout_unit: Some("ms"),
        syntax: Syntax::BareBraces,
        restrictions: &[
            ("tools", ToolRules(&["{}_"])),
            ("permission", ToolRules(&["{}_"])),
            ("permissions", ToolRules(&["{}_"])),
            ("agent/*/tools", AgentRules(&["{}_"])),
            ("agent/*/permission", AgentRules(&["{}_"])),
        ],
        emit: Some(Emit {
            http: Url("url", Some("remote")),
            sse: Url("url", Some("remote")),
            secrets: Secrets::Reference("{env:"),
            tools: ToolLists::Switches("tools", "permission"),
            kept: &["timeout"],
            ..EMIT
        }),
        places: &[
            Added("$CONFIG/opencode/opencode.json"),
            Added("$CONFIG/opencode/opencode.jsonc"),
            Added("$CONFIG/opencode/config.json"),
            Added("$OPENCODE_CONFIG"),
            Added("opencode.json"),
            Added("opencode.jsonc"),
            Added(".opencode/opencode.json"),
            Added(".opencode/opencode.jsonc"),
        ],
        ..USUAL
    },
    Client {
        name: "zed",
        user_files: &[".config/zed/*", "$XDG_CONFIG_HOME/zed/*"],
        project_files: &[".zed/*"],
        signs: &["context_servers"],
        containers: &[Own("context_servers")],
        keys: &[
            ("command/path", Is("command")),
            ("command/args", Is("args")),
            ("command/env", Is("env")),
            ("settings", Adjusts),
        ],
        timeout_unit: Some("s"),
        restrictions: &[
            ("agent", Profiles),
            ("agent/tool_permissions/default", ToolRules(&["mcp:{}:"])),
            ("agent/tool_permissions/tools", ToolRules(&["mcp:{}:"])),
        ],
        places: &[Added("$CONFIG/zed/settings.json"), Added(".zed/settings.json")],
        ..USUAL
    },
    Client {
        name: "windsurf",
        user_files: &[".codeium/**", ".config/devin/*"],
        project_files: &[".windsurf/*"],
        signs: &["mcpServers/*/serverUrl"],
        keys: &[("serverUrl", Is("url")), ("disabledTools", Is("deny-tools"))],
        syntax: Syntax::WithFiles,
        places: &[
            Added("~/.codeium/mcp_config.json"),
            Added("~/.codeium/*/mcp_config.json"),
            Added("$CONFIG/devin/mcp_config.json"),
            Added(".windsurf/mcp_config.json"),
            Added(".windsurf/mcp.json"),
        ],
        ..USUAL
    },
    Client {
        name: "cline",
        user_files: &["settings/cline_mcp_settings.json"],
        project_files: &["cline_mcp_settings.json", ".cline/*"],
        keys: &[
            ("transportType", Is("type")),
            ("transport/type", Is("type")),
            ("transport/command", Is("command")),
            ("transport/args", Is("args")),
            ("transport/cwd", Is("cwd")),
            ("transport/env", Is("env")),
            ("transport/url", Is("url")),
            ("transport/headers", Is("headers")),
        ],
        timeout_unit: Some("s"),
        places: &[
            Added("~/.cline/data/settings/cline_mcp_settings.json"),
            Added("$VSCODE/globalStorage/*/settings/cline_mcp_settings.json"),
            Added("cline_mcp_settings.json"),
            Added(".cline/mcp.json"),
        ],
        ..USUAL
    },
    Client {
        name: "roo",
        user_files: &["settings/mcp_settings.json"],
        project_files: &[".roo/*", ".kilocode/*"],
        timeout_unit: Some("s"),
        places: &[
            Added("$VSCODE/globalStorage/*/settings/mcp_settings.json"),
            Added(".roo/mcp.json"),
            Added(".kilocode/mcp.json"),
        ],
        ..USUAL
    },
    Client {
        name: "copilot",
        user_files: &["$COPILOT_HOME/mcp-config.json"],
        project_files: &[".copilot/*", ".github/mcp.json"],
        keys: &[("tools", OnlyTools)],
        timeout_unit: Some("ms"),
        syntax: Syntax::BareDollar,
        places: &[
            Added("~/.copilot/mcp-config.json"),
            Added("$COPILOT_HOME/mcp-config.json"),
            Added(".copilot/mcp-config.json"),
            Added(".github/mcp.json"),
            Added(".mcp.json"),
            COPILOT_LINUX_RULES,
            COPILOT_MACOS_RULES,
            COPILOT_DEVICE_PROFILE,
            COPILOT_USER_PROFILE,
        ],
        ..USUAL
    },
    Client {
        name: "warp",
        project_files: &[".warp/*", ".agents/.mcp.json"],
        keys: &[("working_directory", Is("cwd"))],
        places: &[
            Added("~/.warp/.mcp.json"),
            Added("~/.agents/.mcp.json"),
            Added(".warp/.mcp.json"),
            Added(".agents/.mcp.json"),
        ],
        ..USUAL
    },
    Client {
        name: "kiro",
        project_files: &[".kiro/settings/*", ".kiro/agents/*"],
        restrictions: &[("tools", ListedTools(&["@{}/"]))],
        places: &[
            Added("~/.kiro/settings/mcp.json"),
            Added("~/.kiro/agents/*.json"),
            Added(".kiro/settings/mcp.json"),
            Added(".kiro/agents/*.json"),
        ],
        ..USUAL
    },
    Client {
        name: "amazon-q",
        user_files: &[".aws/amazonq/**"],
        project_files: &[".amazonq/*", ".amazonq/cli-agents/*"],
        signs: &["toolsSettings", "toolAliases", "useLegacyMcpJson"],
        timeout_unit: Some("ms"),
        restrictions: &[("tools", ListedTools(&["@{}/"]))],
        places: &[
            Added("~/.aws/amazonq/mcp.json"),
            Added("~/.aws/amazonq/default.json"),
            Added("~/.aws/amazonq/*agents/*.json"),
            Added(".amazonq/mcp.json"),
            Added(".amazonq/default.json"),
            Added(".amazonq/*agents/*.json"),
        ],
        ..USUAL
    },
];
