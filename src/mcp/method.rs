//! The methods that are routed by name. They are also the bounded set of metric labels.

use super::string_enum::string_enum;

string_enum! {
    Method {
        ToolsCall = "tools/call",
        ToolsList = "tools/list",
        PromptsGet = "prompts/get",
        PromptsList = "prompts/list",
        ResourcesRead = "resources/read",
        ResourcesList = "resources/list",
        TemplatesList = "resources/templates/list",
        Subscribe = "resources/subscribe",
        Unsubscribe = "resources/unsubscribe",
        Complete = "completion/complete",
        Initialize = "initialize",
        Discover = "server/discover",
        Listen = "subscriptions/listen",
        Ping = "ping",
        SetLevel = "logging/setLevel",
        TasksGet = "tasks/get",
        TasksUpdate = "tasks/update",
        TasksCancel = "tasks/cancel",
        TasksResult = "tasks/result",
        TasksList = "tasks/list",
        Sampling = "sampling/createMessage",
        Elicitation = "elicitation/create",
        Roots = "roots/list",
        Initialized = "notifications/initialized",
        Cancelled = "notifications/cancelled",
        Progress = "notifications/progress",
        Log = "notifications/message",
        ToolsChanged = "notifications/tools/list_changed",
        PromptsChanged = "notifications/prompts/list_changed",
        ResourcesChanged = "notifications/resources/list_changed",
        ResourceUpdated = "notifications/resources/updated",
        RootsChanged = "notifications/roots/list_changed",
        Acknowledged = "notifications/subscriptions/acknowledged",
        /// Any other method.
        Other = "other",
    }
}

impl Method {
    /// Whether a modern server may answer it with `input_required`.
    pub fn may_ask(self) -> bool {
        matches!(self, Method::ToolsCall | Method::PromptsGet | Method::ResourcesRead)
    }

    /// Whether its modern result carries `ttlMs` and `cacheScope`.
    pub fn is_cacheable(self) -> bool {
        use Method::*;
        matches!(
            self,
            Discover | ToolsList | PromptsList | ResourcesList | TemplatesList | ResourcesRead
        )
    }

    pub fn is_list(self) -> bool {
        use Method::*;
        matches!(self, ToolsList | PromptsList | ResourcesList | TemplatesList)
    }

    /// Whether 2026-07-28 removed it.
    pub fn is_legacy_only(self) -> bool {
        use Method::*;
        matches!(
            self,
            Initialize | Ping | SetLevel | Subscribe | Unsubscribe | TasksResult | TasksList
        )
    }

    pub fn is_task(self) -> bool {
        use Method::*;
        matches!(self, TasksGet | TasksUpdate | TasksCancel | TasksResult | TasksList)
    }
}
