//! Which commits an explicit read must reflect, beyond those that the bound promises.

use tokio::time::Instant;

use super::servers::Servers;
use super::statements::Freshness;
use super::token::Token;

#[derive(Clone, Debug, Default)]
pub(crate) struct Consistency {
    pub token: Option<Token>,
    pub is_exact: bool,
}

impl Consistency {
    pub(super) fn after(self, token: Option<Token>) -> Self {
        Self { token: Token::combine(self.token, token), ..self }
    }

    pub(super) fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    pub(super) fn for_statement(&self, servers: &Servers, began: Instant) -> Freshness<'_> {
        let token = self.token.as_ref();
        match self.is_exact {
            true => Freshness::Exact { asked_after: servers.less_allowance(began), token },
            false => Freshness::Bounded { token },
        }
    }

    /// The one token that an exact read of rows needs.
    pub(super) async fn exact_token(&self, servers: &Servers) -> Token {
        let taken = match &servers.positions {
            Some(positions) if servers.connected(false).is_ok() => {
                positions.take(servers.less_allowance(Instant::now())).await
            }
            _ => None,
        };
        match (taken, &self.token) {
            (None, _) => Token::missing(),
            // Nobody waits for a token that was given, since it may be forged.
            (Some(taken), Some(given)) if !taken.token.includes(given) => {
                given.clone().and(taken.token.clone())
            }
            (Some(taken), _) => taken.token.clone(),
        }
    }
}
