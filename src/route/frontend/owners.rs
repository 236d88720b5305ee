//! Which server on the merged endpoint a resource's URI belongs to.

use std::cmp::Reverse;
use std::sync::Arc;

use super::shape::MAX_NAME;
use crate::route::lists::{List, Name};
use crate::route::{EndpointId, naming};

/// What one server offers. A list is `None` until it has been fetched.
pub struct Offer {
    pub server: EndpointId,
    pub resources: Option<Arc<List>>,
    pub templates: Option<Arc<List>>,
}

impl Offer {
    fn lists(&self) -> impl Iterator<Item = &Arc<List>> {
        self.resources.iter().chain(&self.templates)
    }
}

/// The servers that one caller sees, in the order of the configuration.
pub struct Owners(pub Vec<Offer>);

impl Owners {
    pub fn has_every_list(&self) -> bool {
        self.0.iter().all(|offer| offer.resources.is_some() && offer.templates.is_some())
    }

    /// The server that lists `uri`, or has the template that fits it best.
    pub fn exact(&self, uri: &str) -> Option<EndpointId> {
        let lists_it = |list: &Arc<List>| list.get(Name::Own(uri.as_bytes())).is_some();
        if let Some(offer) = self.0.iter().find(|offer| offer.lists().any(lists_it)) {
            return Some(offer.server);
        }
        let fit = |offer: &Offer| Some((offer.templates.as_ref()?.best_fit(uri)?, offer.server));
        let fitting = self.0.iter().filter(|_| uri.len() <= MAX_NAME).filter_map(fit);
        fitting.min_by_key(|&(fit, _)| Reverse(fit)).map(|(_, server)| server)
    }

    /// The exact owner of `uri` or, failing that, the only server with resources of its scheme, or
    /// the only one with any at all.
    pub fn likely(&self, uri: &str) -> Option<EndpointId> {
        let only = |like: &dyn Fn(&Arc<List>) -> bool| {
            let mut alike = self.0.iter().filter(|offer| offer.lists().any(like));
            alike.next().filter(|_| alike.next().is_none()).map(|offer| offer.server)
        };
        let scheme = naming::scheme(uri);
        self.exact(uri)
            .or_else(|| only(&|list| list.has_scheme(scheme)))
            .or_else(|| only(&|list| list.entries().next().is_some()))
    }
}
